"""The client of the SDK server, through which a driver reaches all that Go does for it."""
