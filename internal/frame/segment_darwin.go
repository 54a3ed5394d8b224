package frame

var anonymousFile = unlinkedFile
