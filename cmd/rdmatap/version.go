package main

import (
	"fmt"
	"runtime"
	"runtime/debug"
	"strings"

	"github.com/spf13/cobra"
)

// version is set by the linker.
var version string

func versionCommand() *cobra.Command {
	return &cobra.Command{
		Use:               "version",
		Short:             "Print the version and the commit",
		Example:           "  rdmatap version",
		Args:              arguments(0, 0, ""),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(command *cobra.Command, _ []string) error {
			_, err := fmt.Fprint(command.OutOrStdout(), versionLine())
			return err
		},
	}
}

// addVersionFlag stands in for cobra's, whose text can be changed only by a
// template. Templates call methods by name, so the linker would keep them all.
func addVersionFlag(root *cobra.Command) {
	asked, otherwise := root.Flags().BoolP("version", "v", false, "version for rdmatap"), root.RunE
	root.RunE = func(command *cobra.Command, args []string) error {
		if *asked {
			return versionCommand().RunE(command, nil)
		}
		return otherwise(command, args)
	}
}

func versionLine() string {
	return fmt.Sprintf("rdmatap %s %s %s/%s\n", buildVersion(), runtime.Version(), runtime.GOOS, runtime.GOARCH)
}

func buildVersion() string {
	info, ok := debug.ReadBuildInfo()
	if !ok {
		info = &debug.BuildInfo{}
	}
	return describeBuild(version, info)
}

// describeBuild adds the commit to a version that does not hold it already, as
// a pseudo-version or the output of `git describe` does.
func describeBuild(linked string, info *debug.BuildInfo) string {
	name := linked
	if name == "" && info.Main.Version != "(devel)" {
		name = info.Main.Version
	}
	if name == "" {
		name = "unknown"
	}
	for _, setting := range info.Settings {
		if setting.Key == "vcs.revision" && !strings.Contains(name, fmt.Sprintf("%.7s", setting.Value)) {
			return fmt.Sprintf("%s (commit %.12s)", name, setting.Value)
		}
	}
	return name
}
