package main

import (
	"errors"
	"io"
	"os"

	"github.com/rdmatap/rdmatap/internal/unitfile"
)

// checkUnitFile checks the file from which a systemd unit has made the command line of a daemon.
func checkUnitFile(args []string, stderr io.Writer) (*unitfile.File, error) {
	if len(args) == 0 || args[0] != "up" && args[0] != "serve" || os.Getenv(stageVariable) != "" {
		return &unitfile.File{}, nil
	}
	command := serveCommand()
	if args[0] == "up" {
		command = upCommand()
	}
	command.InitDefaultHelpFlag()
	file, err := unitfile.Check(unitfile.Command{Flags: command.Flags(), Args: args[1:], NeedsParent: args[0] == "up"})
	for _, warning := range file.Warnings {
		printError(stderr, errors.New("warning: "+warning))
	}
	return file, err
}
