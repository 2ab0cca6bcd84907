package vm

import (
	"bytes"
	_ "embed"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

//go:embed init.sh
var initScript []byte

// bootModules reach the host's files and the agent's ports, and make the far end's links and TAPs.
var bootModules = []string{"virtio_pci", "9pnet_virtio", "9p", "overlay", "virtio_console", "virtio_net", "tun"}

// initramfs returns an archive of busybox, the first process's script, its variables and the modules that it loads.
func (p parts) initramfs(script []byte, variables map[string]string, moduleNames []string) ([]byte, error) {
	modules, err := p.kernel.ModuleFiles(moduleNames...)
	if err != nil {
		return nil, err
	}
	var settings bytes.Buffer
	for name, value := range variables {
		fmt.Fprintf(&settings, "%s='%s'\n", name, strings.ReplaceAll(value, "'", `'\''`))
	}
	var archive cpio
	archive.add("init", unix.S_IFREG|0o755, script)
	archive.add("settings", unix.S_IFREG|0o644, settings.Bytes())
	archive.add("modules", unix.S_IFDIR|0o755, nil)
	files := map[string]string{"busybox": p.busybox}
	for i, path := range modules {
		files[fmt.Sprintf("modules/%02d-%s", i, filepath.Base(path))] = path
	}
	for name, path := range files {
		content, err := os.ReadFile(path)
		if err != nil {
			return nil, err
		}
		archive.add(name, unix.S_IFREG|0o755, content)
	}
	archive.add("TRAILER!!!", 0, nil)
	return archive.Bytes(), nil
}

// cpio is the "newc" format of Linux's Documentation/driver-api/early-userspace/buffer-format.rst.
type cpio struct{ bytes.Buffer }

func (c *cpio) add(name string, mode int, content []byte) {
	c.WriteString("070701")
	// Inode, mode, owner, group, links, time, size, two device numbers of two parts, name size, checksum.
	for _, field := range []int{c.Len(), mode, 0, 0, 1, 0, len(content), 0, 0, 0, 0, len(name) + 1, 0} {
		fmt.Fprintf(c, "%08x", field)
	}
	for _, part := range [][]byte{[]byte(name + "\x00"), content} {
		c.Write(part)
		c.Write(make([]byte, -c.Len()&3))
	}
}
