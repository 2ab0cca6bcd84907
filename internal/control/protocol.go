package control

import (
	"encoding/json"
	"errors"
	"time"

	"github.com/rdmatap/rdmatap/internal/linux/namespace"
	"github.com/rdmatap/rdmatap/internal/nic"
)

// Verb says what a request asks for.
type Verb string

// The requests.
const (
	VerbShow     Verb = "show"
	VerbStats    Verb = "stats"
	VerbTrace    Verb = "trace"
	VerbDown     Verb = "down"
	VerbSet      Verb = "set"
	VerbAdd      Verb = "add"
	VerbApply    Verb = "apply"
	VerbPing     Verb = "ping"
	VerbHandOver Verb = "hand-over"
)

// Request is the one line of JSON that a client sends. Unknown fields are
// ignored both ways, so that a command can talk to a daemon of the release before.
type Request struct {
	Verb Verb `json:"verb"`
	// Name picks a NIC. Without it, show and stats are of all.
	Name string `json:"name,omitempty"`
	nic.TraceOptions
	// Wish is for add and set.
	Wish
	// Namespace is the one that Spec.Namespace stands for in the client's view.
	Namespace namespace.ID `json:"namespace,omitempty"`
	// Owner is stored by add. With it, down spares a NIC that has another.
	Owner Owner `json:"owner,omitzero"`
	// Files is how many open files come with a hand-over's request.
	Files int `json:"files,omitempty"`
	// Declaration is for apply.
	Declaration Declaration `json:"-"`
}

// Wish is a NIC's settings as a command has given them.
type Wish struct {
	// Spec is all of them for a new NIC. For a change, only those count that are named.
	Spec  nic.Spec  `json:"settings,omitzero"`
	Named []nic.Key `json:"changed,omitempty"`
}

// Status is what `rdmatap show` prints of a running NIC.
type Status struct {
	nic.Status
	// Served is set for a NIC of `serve`, and Declared for one of its file.
	Served   bool     `json:"served"`
	Declared bool     `json:"declared,omitempty"`
	Owner    Owner    `json:"owner,omitzero"`
	Settings nic.Spec `json:"settings,omitzero"`

	PID          int       `json:"pid"`
	Started      time.Time `json:"started"`
	Version      string    `json:"version"`
	Goroutines   int       `json:"goroutines"`
	HeapBytes    uint64    `json:"heap_bytes"`
	LostLogLines uint64    `json:"lost_log_lines"`
}

// NamedStats are the counters of one NIC among many.
type NamedStats struct {
	Name string `json:"name"`
	// Served and Owner are as in [Status].
	Served bool  `json:"served"`
	Owner  Owner `json:"owner,omitzero"`
	// State is [nic.Status.State].
	State string `json:"state,omitempty"`
	nic.Stats
}

// Reply is a line of the answer. All but the last carry a Frame.
type Reply struct {
	Error string `json:"error,omitempty"`
	// Code, Setting and Value carry the error's type.
	Code    string  `json:"code,omitempty"`
	Setting nic.Key `json:"setting,omitempty"`
	Value   string  `json:"value,omitempty"`

	Status  *Status          `json:"status,omitempty"`
	Stats   *NamedStats      `json:"stats,omitempty"`
	Frame   *nic.TraceRecord `json:"frame,omitempty"`
	Outcome *Outcome         `json:"outcome,omitempty"`
	// Config answers a ping.
	Config string `json:"config,omitempty"`
	// All is a list of Status for show, and of NamedStats for stats.
	All json.RawMessage `json:"all,omitempty"`

	// Undo, if set, is called by the server if the client has gone.
	Undo func() `json:"-"`
}

var (
	// ErrNotRunning means that no NIC answers to the name.
	ErrNotRunning = errors.New("is not running")
	// ErrNoDaemon means that `rdmatap serve` is not running.
	ErrNoDaemon = errors.New("`rdmatap serve` is not running")
	// ErrTryAgain means that the daemon or the NIC is starting, or that the daemon is stopping or being replaced.
	ErrTryAgain = errors.New("try again later")
	// ErrExists means that another NIC has the name.
	ErrExists = errors.New("already exists")
)

var codes = map[string]error{"not_running": ErrNotRunning, "try_again": ErrTryAgain, "exists": ErrExists, "refused": ErrRefused}

// Failure is the reply that carries an error.
func Failure(err error) Reply {
	reply := Reply{Error: err.Error()}
	for code, kind := range codes {
		if errors.Is(err, kind) {
			reply.Code = code
		}
	}
	if cause, ok := errors.AsType[*nic.SettingError](err); ok {
		reply.Setting, reply.Value = cause.Setting, cause.Value
	}
	return reply
}

// Err is the error that a reply carries, with the types that it had in the daemon.
func (r Reply) Err() error {
	if r.Error == "" {
		return nil
	}
	var err error = remoteError{r.Error, codes[r.Code]}
	if r.Setting != "" {
		err = nic.Cure(err, r.Setting, r.Value)
	}
	return err
}

type remoteError struct {
	text string
	kind error
}

func (e remoteError) Error() string { return e.text }

func (e remoteError) Unwrap() error { return e.kind }
