package control

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/rdmatap/rdmatap/internal/log/quote"
)

// applyTimeout has room for making or removing all the NICs that a daemon takes.
const applyTimeout = 10 * time.Minute

// maxDeclaration has room for the largest file, after any change of its encoding and in base64.
const maxDeclaration = 5 << 20

// ErrRefused means that a file asks for what this machine rules out.
var ErrRefused = errors.New("nothing has been changed")

// Declaration follows the request of apply, on a line of its own. The daemon
// reads the text itself, so it passes over no key that it does not know.
type Declaration struct {
	Path   string `json:"path"`
	Text   []byte `json:"text"`
	DryRun bool   `json:"dry_run,omitempty"`
}

// Action is what apply does to one NIC.
type Action string

// The actions. ActionChange is live, and ActionReplace makes a new TAP.
const (
	ActionAdd     Action = "add"
	ActionChange  Action = "change"
	ActionReplace Action = "replace"
	ActionRemove  Action = "remove"
)

// Change is one line of what apply prints.
type Change struct {
	Action Action `json:"action"`
	Name   string `json:"name"`
	// Reasons has each setting that differs, with both values.
	Reasons []string `json:"reasons,omitempty"`
}

func (c Change) String() string {
	return strings.TrimSuffix(fmt.Sprintf("%s %s: %s", c.Action, quote.ForShell(c.Name), strings.Join(c.Reasons, "; ")), ": ")
}

// Outcome is the answer to apply.
type Outcome struct {
	Changes []Change `json:"changes,omitempty"`
	// Waiting tells of each NIC whose port or namespace is not there, and Failures of any other that is not as declared.
	Waiting  []string `json:"waiting,omitempty"`
	Failures []string `json:"failures,omitempty"`
}

// Config returns the file that `serve` applies at each start. It is empty for none.
func (d Dir) Config(ctx context.Context) (string, error) {
	reply, err := d.callWithin(ctx, ChangeTimeout, Request{Verb: VerbPing})
	return reply.Config, err
}

// Apply makes the declared NICs of `serve` equal to a file. The daemon finishes that even if the caller gives up.
func (d Dir) Apply(ctx context.Context, file Declaration) (Outcome, error) {
	reply, err := d.callWithin(ctx, applyTimeout, Request{Verb: VerbApply, Declaration: file})
	return answer(reply.Outcome, err)
}
