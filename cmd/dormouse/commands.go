package main

import "github.com/spf13/cobra"

func (a *app) sessionCommands() []*cobra.Command {
	return nil
}
