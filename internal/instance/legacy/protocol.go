package control

import (
	"net"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rdmatap/rdmatap/bridge"
)

// Status is what `rdmatap show` prints of one instance.
type Status struct {
	bridge.Status
	PID        int       `json:"pid"`
	Started    time.Time `json:"started"`
	Version    string    `json:"version"`
	Goroutines int       `json:"goroutines"`
	HeapBytes  uint64    `json:"heap_bytes"`
}

type verb string

const (
	verbShow  verb = "show"
	verbStats verb = "stats"
	verbTrace verb = "trace"
	verbDown  verb = "down"
)

// request is the one line of JSON that a client sends. Unknown fields are
// ignored both ways, so that a new command can talk to an old daemon.
type request struct {
	Verb  verb `json:"verb"`
	Count int  `json:"count,omitempty"`
}

// reply is a line of the answer. All but the last carry a Frame.
type reply struct {
	Error  string              `json:"error,omitempty"`
	Status *Status             `json:"status,omitempty"`
	Stats  *bridge.Stats       `json:"stats,omitempty"`
	Frame  *bridge.TraceRecord `json:"frame,omitempty"`
}

// peer identifies the process at the other end.
func peer(conn *net.UnixConn) (credentials *unix.Ucred, err error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return nil, err
	}
	if failure := raw.Control(func(fd uintptr) {
		credentials, err = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED)
	}); failure != nil {
		return nil, failure
	}
	return credentials, err
}
