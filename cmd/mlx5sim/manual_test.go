package main

import (
	"strings"
	"testing"

	"github.com/rdmatap/rdmatap/test/manpage"
)

func TestManualPageHasTheCommandsAndTheirFlags(t *testing.T) {
	page := manpage.Render(t, manualPage())
	for heading, want := range map[string]string{
		"mlx5sim run [flags] [-- command]": "--profile",
		"mlx5sim vm [flags] [-- command]":  "--kernel",
		"mlx5sim demo":                     "ping",
		"mlx5sim fault":                    "SendStall",
	} {
		if text := page.Below(t, heading); !strings.Contains(string(text), want) {
			t.Errorf("%s lacks %q:\n%s", heading, want, text)
		}
	}
}
