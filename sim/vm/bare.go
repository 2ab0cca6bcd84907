package vm

import (
	"fmt"
	"slices"

	"github.com/rdmatap/rdmatap/sim/vm/tools"
)

// Bare is a guest with nothing but busybox, for a caller that runs QEMU itself.
type Bare struct {
	QEMU tools.QEMU
	// Image is the kernel's path, and Arguments the start of its command line.
	Image     string
	Arguments []string
	Initramfs []byte
}

// NewBare makes a guest whose first process is script. That finds /busybox, and in
// /modules the named ones and all that they need, sorted in the order of loading.
// The program at the path mlx5sim decides where tools are unpacked.
func NewBare(mlx5sim, kernel string, script []byte, modules ...string) (Bare, error) {
	found, err := findParts(mlx5sim, kernel)
	if err != nil {
		return Bare{}, err
	}
	archive, err := found.initramfs(script, nil, modules)
	if err != nil {
		return Bare{}, fmt.Errorf("make the initramfs: %w", err)
	}
	return Bare{QEMU: found.qemu, Image: found.kernel.Image, Arguments: slices.Clone(kernelArguments), Initramfs: archive}, nil
}
