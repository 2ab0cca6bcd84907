package main

import (
	"embed"
	"fmt"
	"os"
	"path/filepath"

	"github.com/rdmatap/rdmatap/internal/declared"
	"github.com/rdmatap/rdmatap/internal/manual"
	"github.com/rdmatap/rdmatap/internal/nic"
)

//go:embed pages
var filePages embed.FS

// writeFilePages writes the manual pages of the configuration files.
func writeFilePages(dir string) error {
	pages, err := filePages.ReadDir("pages")
	if err != nil {
		return err
	}
	lists := map[string][]manual.Entry{"KEYS": declaredKeys()}
	for _, page := range pages {
		text, err := filePages.ReadFile("pages/" + page.Name())
		if err == nil {
			err = os.WriteFile(filepath.Join(dir, page.Name()), []byte(manual.Fill(string(text), lists)), 0o666)
		}
		if err != nil {
			return fmt.Errorf("write a manual page: %w", err)
		}
	}
	return nil
}

// declaredKeys describes the keys of nics.toml, whose defaults are those of `add`.
func declaredKeys() (entries []manual.Entry) {
	flags := addCommand().Flags()
	for _, name := range declared.Keys() {
		key := nic.Key(name)
		entry := manual.Setting(key)
		switch flag := flags.Lookup(key.Flag()); key {
		case nic.KeyParent:
			entry.Value, entry.Help = "PORT", "the port: an interface, a verbs device such as mlx5_0, or a PCI address; required"
		case nic.KeyNamespace:
			entry.Value = "NAME|PATH"
		default:
			if flag.DefValue != "" {
				entry.Help += " (default " + flag.DefValue + ")"
			}
		}
		entries = append(entries, entry)
	}
	return entries
}
