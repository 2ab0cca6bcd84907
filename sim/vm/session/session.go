// Package session is the protocol between `mlx5sim vm` and its agent in the guest.
package session

import (
	"encoding/gob"
	"io"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// The virtio serial ports between the two. Input has its own, so that a command
// that does not read cannot hold up a signal.
const (
	// MainPort carries Orders to the guest, and Reports back.
	MainPort = "main"
	// InputPort carries the command's standard input, as Input.
	InputPort = "input"
	// ControlPort, followed by the index of a card's port, carries that function's control calls.
	ControlPort = "control"
)

// Heartbeat is how often the guest sends a Report, even an empty one.
const Heartbeat = 2 * time.Second

// Job is what the guest is to set up and run.
type Job struct {
	Command, Env []string
	Dir          string
	// Terminal, if set, is the size of a terminal to run the command on.
	Terminal *unix.Winsize
	Cables   []Cable
	MTU      int
	// Quiet leaves the links without addresses and IPv6.
	Quiet bool
}

// Cable joins the netdev of a card to a link of the far end.
type Cable struct{ HostLink, HostMAC, FarLink, FarMAC string }

// Order is first the Job, and then a signal for the command or its terminal's new size.
type Order struct {
	Job    *Job
	Signal syscall.Signal
	Size   *unix.Winsize
}

// Input is a piece of the standard input, or its end.
type Input struct {
	Data []byte
	End  bool
}

// Report is news from the guest.
type Report struct {
	Started        bool
	Stdout, Stderr []byte
	// Ended comes last, with the command's Status or the Failure that kept it from running.
	Ended   bool
	Status  int
	Failure string
}

// Sender writes the messages of several goroutines to one port.
type Sender[Message any] struct {
	mu      sync.Mutex
	encoder *gob.Encoder
}

// NewSender returns a Sender that writes to port.
func NewSender[Message any](port io.Writer) *Sender[Message] {
	return &Sender[Message]{encoder: gob.NewEncoder(port)}
}

// Send writes one message.
func (s *Sender[Message]) Send(m Message) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.encoder.Encode(m)
}

// Receive reads one message.
func Receive[Message any](from *gob.Decoder) (Message, error) {
	var m Message
	err := from.Decode(&m)
	return m, err
}
