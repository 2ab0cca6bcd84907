// Package shim provides the library that is preloaded into the simulator's
// clients, and the messages that it exchanges with the simulator.
package shim

import (
	_ "embed"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

// FileName is the name of the built library.
const FileName = "libmlx5sim-shim.so"

// DirVariable is the environment variable that leads the shim to the simulator.
const DirVariable = "MLX5SIM_DIR"

// DevlinkFamily is the number of the generic netlink family "devlink": DEVLINK_FAMILY
// in shim.c. It is the last that the kernel would give to a family of its own.
const DevlinkFamily = 1023

//go:embed src/shim.c
var source string

// Build compiles the library to path with $CC, or cc.
func Build(path string) error {
	compiler := strings.Fields(os.Getenv("CC"))
	if len(compiler) == 0 {
		compiler = []string{"cc"}
	}
	args := append(compiler[1:], "-O2", "-Wall", "-shared", "-fPIC", "-pthread", "-o", path, "-x", "c", "-", "-ldl")
	cmd := exec.Command(compiler[0], args...)
	cmd.Stdin = strings.NewReader(source)
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("compile %s (install a C compiler, or put the built library beside mlx5sim): %w\n%s",
			FileName, err, output)
	}
	return nil
}

// Install makes the library available in dir and returns its path. It takes the
// one beside executable or in ../lib/mlx5sim from there, or else compiles it.
func Install(executable, dir string) (string, error) {
	path := filepath.Join(dir, FileName)
	executable, err := filepath.EvalSymlinks(executable)
	if err != nil {
		return "", fmt.Errorf("find the simulator: %w", err)
	}
	for _, place := range []string{".", "../lib/mlx5sim"} {
		built := filepath.Join(filepath.Dir(executable), place, FileName)
		if _, err := os.Stat(built); err == nil {
			// LD_PRELOAD cannot name a path with spaces or colons; a link can.
			return path, os.Symlink(built, path)
		}
	}
	return path, Build(path)
}

// Op is the kind of a message: enum op in shim.c.
type Op uint32

// The messages. The shim sends the first six.
const (
	// Hello may carry a userfaultfd. It has no reply.
	Hello Op = iota
	// Command carries the bytes of a write to the device.
	Command
	// Method carries the argument of a verbs ioctl, which is at address A. It ends as
	// a Command does.
	Method
	// Map asks for B bytes at device offset A. The Reply carries a file, with the
	// offset into it in A.
	Map
	// Mapped says that file offset A is now at address B. It has no reply.
	Mapped
	// Done answers Share and Unshare.
	Done
	// Share moves B bytes of private pages at address A into a memfd.
	Share
	// Unshare makes them private again.
	Unshare
	// Reply ends a Command. Its bytes go to address A, and the number of the
	// descriptor that it carries, if any, over their first word.
	Reply
	// Wait ends a Command without running it. The shim lets other threads use the
	// device, waits for the end of the pipe that it carries, and sends the Command again.
	Wait
)

// Header starts each message: struct header in shim.c.
type Header struct {
	Op    Op
	Errno int32
	A, B  uint64
}

// MemfdName names the file behind shared pages. Its offsets equal addresses.
const MemfdName = "mlx5sim-dma"
