package manual_test

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/rdmatap/rdmatap/sim/simtest"
	"github.com/rdmatap/rdmatap/test/manpage"
)

// This is not beside the simulator, whose tests too import nothing of the rest.
func TestTheSimulatorsPageHasItsCommandsAndTheirFlags(t *testing.T) {
	source, err := exec.Command(simtest.Binary(t, "mlx5sim"), "manual").Output()
	if err != nil {
		t.Fatal(err)
	}
	page := manpage.Render(t, string(source))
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
