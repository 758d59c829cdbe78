package react

import (
	"cmp"
	"strings"

	"github.com/dormouse/dormouse/internal/signature"
	"github.com/dormouse/dormouse/tools"
)

// signatureOf writes a tool as Python would.
func signatureOf(tool tools.Tool) signature.Signature {
	parameters := signature.Parameters(tool.Parameters)
	var written []string
	for _, p := range parameters {
		if p.Required {
			written = append(written, p.Name)
		} else {
			written = append(written, p.Name+"="+cmp.Or(string(p.Default), "None"))
		}
	}
	return signature.Signature{Written: tool.Name + "(" + strings.Join(written, ", ") + ")", Parameters: parameters, Schema: tool.Parameters}
}
