//go:build qemu

package qemu

import (
	"strings"

	"github.com/rdmatap/rdmatap/test/rig"
)

// The NIC of the manual's recipes, and the address that the tests give its guest.
const (
	nicName  = "vm0"
	guestMAC = "02:00:00:00:00:30"
	guestIP  = "192.0.2.30"
)

// recipe is a block of code from the manual.
type recipe struct {
	h    *host
	text string
}

// recipes returns the two blocks of a section: the NIC's, and the guest's.
func (h *host) recipes(heading string) (nic, guest recipe) {
	h.t.Helper()
	blocks := rig.Recipe(h.t, "../../docs/vm.md", heading)
	if len(blocks) != 2 {
		h.t.Fatalf("the section %q has %d blocks", heading, len(blocks))
	}
	return recipe{h, blocks[0]}, recipe{h, blocks[1]}
}

// with changes a part, which must be there.
func (r recipe) with(old, replacement string) recipe {
	r.h.t.Helper()
	if !strings.Contains(r.text, old) {
		r.h.t.Fatalf("%q is missing from the recipe:\n%s", old, r.text)
	}
	return recipe{r.h, strings.ReplaceAll(r.text, old, replacement)}
}

// arguments are the words after the command's name.
func (r recipe) arguments() []string {
	return strings.Fields(strings.ReplaceAll(r.text, "\\\n", ""))[1:]
}
