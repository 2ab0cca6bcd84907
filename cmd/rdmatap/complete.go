package main

import (
	"os"
	"slices"

	"github.com/spf13/cobra"

	"github.com/rdmatap/rdmatap/internal/control"
	"github.com/rdmatap/rdmatap/internal/log/quote"
	"github.com/rdmatap/rdmatap/mlx5"
)

func completePort(_ *cobra.Command, args []string, _ string) ([]string, cobra.ShellCompDirective) {
	ports, _ := mlx5.List() // a shell has no place for an error
	var names []string
	for _, port := range ports {
		names = append(names, port.Interface)
	}
	return completeFirst(args, names)
}

func completeNIC(_ *cobra.Command, args []string, _ string) ([]string, cobra.ShellCompDirective) {
	d, _ := readDirectory(control.DefaultDir())
	return completeFirst(args, d.words())
}

func completeNamespace(*cobra.Command, []string, string) ([]string, cobra.ShellCompDirective) {
	entries, _ := os.ReadDir("/run/netns")
	var names []string
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return completeFirst(nil, names)
}

// completeFirst leaves out the names that a shell might act on: cobra's script
// for bash expands what it is offered.
func completeFirst(args, names []string) ([]string, cobra.ShellCompDirective) {
	return slices.DeleteFunc(names, func(name string) bool { return len(args) > 0 || quote.ForShell(name) != name }), cobra.ShellCompDirectiveNoFileComp
}
