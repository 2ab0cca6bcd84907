package cni

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/containernetworking/cni/pkg/types"
	"golang.org/x/sys/unix"

	"github.com/rdmatap/rdmatap/internal/container"
)

// readConfig returns JSON that skel and the IPAM plugin can read, or says why it is none.
func readConfig(from io.Reader) ([]byte, error) {
	input, err := container.ReadInput(from)
	if err != nil {
		return nil, err
	}
	input = bytes.TrimPrefix(input, []byte("\uFEFF"))
	if err = checkSyntax(input); err != nil {
		return nil, withCode(types.ErrDecodingFailure, err)
	}
	return input, nil
}

func checkSyntax(input []byte) error {
	switch {
	case len(bytes.TrimSpace(input)) == 0:
		return errors.New("the configuration is empty")
	// The first character is in ASCII, after a byte order mark or without.
	case bytes.IndexByte(input[:min(len(input), 4)], 0) >= 0:
		return errors.New("the configuration is in UTF-16 or UTF-32: save it as UTF-8")
	}
	var object json.RawMessage
	err := json.Unmarshal(input, &object)
	if mistake, ok := errors.AsType[*json.SyntaxError](err); ok {
		line := 1 + bytes.Count(input[:mistake.Offset], []byte("\n"))
		return fmt.Errorf("line %d of the configuration is not JSON, which has no comments, trailing commas or curly quotes: %w", line, err)
	}
	if err == nil && object[0] != '{' {
		return errors.New("the configuration is not a JSON object")
	}
	return err
}

// replaceStdin gives skel the configuration, which it reads from nowhere else.
func replaceStdin(input []byte) error {
	fd, err := unix.MemfdCreate("configuration", unix.MFD_CLOEXEC)
	if err == nil {
		os.Stdin = os.NewFile(uintptr(fd), "configuration")
		_, err = os.Stdin.WriteAt(input, 0)
	}
	if err != nil {
		return fmt.Errorf("copy the configuration: %w", err)
	}
	return nil
}
