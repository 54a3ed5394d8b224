// Command ifheaders lists the if and switch statements, in the Go files that it is given, whose header hides work.
//
// A header may declare a value that its condition tests, as in "if err := f(); err != nil", or set err and test it.
// Any other statement belongs on a line of its own.
package main

import (
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"log"
	"os"
	"slices"
)

func main() {
	files, found := token.NewFileSet(), false
	for _, path := range os.Args[1:] {
		file, err := parser.ParseFile(files, path, nil, parser.SkipObjectResolution)
		if err != nil {
			log.Fatal(err)
		}
		for node := range ast.Preorder(file) {
			if hidesWork(node) {
				fmt.Printf("%s: move the header's statement to a line of its own\n", files.Position(node.Pos()))
				found = true
			}
		}
	}
	if found {
		os.Exit(1)
	}
}

func hidesWork(node ast.Node) bool {
	switch node := node.(type) {
	case *ast.IfStmt:
		return node.Init != nil && !tests(node.Cond, node.Init)
	case *ast.SwitchStmt:
		return node.Init != nil && !tests(node, node.Init)
	}
	return false
}

// tests reports whether init only declares values, or sets err, and condition then reads one of them.
func tests(condition ast.Node, init ast.Stmt) bool {
	assignment, assigns := init.(*ast.AssignStmt)
	if !assigns {
		return false
	}
	var names []string
	for _, target := range assignment.Lhs {
		name := types.ExprString(target)
		if assignment.Tok != token.DEFINE && name != "err" && name != "_" {
			return false
		}
		names = append(names, name)
	}
	for node := range ast.Preorder(condition) {
		name, isName := node.(*ast.Ident)
		if isName && name.Pos() > init.End() && slices.Contains(names, name.Name) {
			return true
		}
	}
	return false
}
