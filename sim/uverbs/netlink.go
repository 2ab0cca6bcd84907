package uverbs

import (
	"fmt"
	"net"
	"os"
	"slices"
	"syscall"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// netlinkProtocol is the kernel's end of one kind of netlink socket. The shim turns
// each such socket into a connection to it.
type netlinkProtocol struct {
	// headerBytes is the size of the protocol's own header, which precedes the attributes.
	headerBytes int
	answer      func(netlinkRequest) ([]netlinkAnswer, unix.Errno)
}

// netlinkRequest is one message to the kernel.
type netlinkRequest struct {
	kind       uint16
	dump       bool
	header     []byte
	attributes map[uint16][]byte
	// atHome says that the sender is in the netdevs' network namespace.
	atHome bool
}

// number returns a 32-bit attribute, or 0 if there is none.
func (r netlinkRequest) number(kind uint16) uint32 { return *decode[uint32](r.attributes[kind]) }

func (r netlinkRequest) text(kind uint16) string { return unix.ByteSliceToString(r.attributes[kind]) }

// netlinkAnswer is the body of one message.
type netlinkAnswer []byte

func (a *netlinkAnswer) add(kind int, value []byte) {
	*a = append(*a, nl.NewRtAttr(kind, value).Serialize()...)
}

func (d *Device) serveNetlink() error {
	// A killed simulator leaves its sockets behind.
	_ = os.Remove(d.setup.Dir.Netlink())
	_ = os.Remove(d.setup.Dir.Devlink())
	if err := (netlinkProtocol{nl.SizeofGenlmsg, d.answerGeneric}).listen(d.setup.Dir.Devlink()); err != nil {
		return err
	}
	if d.card.Config.NoRDMANetlink || d.card.Config.NoVerbsModule {
		return nil
	}
	return netlinkProtocol{answer: d.answerRDMA}.listen(d.setup.Dir.Netlink())
}

func (p netlinkProtocol) listen(path string) error {
	listener, err := net.ListenUnix("unixpacket", &net.UnixAddr{Name: path})
	if err != nil {
		return fmt.Errorf("create a netlink socket: %w", err)
	}
	go accept(listener, p.serve)
	return os.Chmod(path, 0o666)
}

func (p netlinkProtocol) serve(conn *net.UnixConn) {
	defer conn.Close()
	theirs, _ := os.Readlink(fmt.Sprintf("/proc/%d/ns/net", peerPID(conn)))
	ours, _ := os.Readlink("/proc/thread-self/ns/net")
	buffer := make([]byte, pageSize)
	for {
		size, err := conn.Read(buffer)
		if err != nil {
			return
		}
		messages, _ := syscall.ParseNetlinkMessage(buffer[:size])
		for _, message := range messages {
			for _, reply := range p.replyTo(message, theirs == ours) {
				if _, err := conn.Write(reply); err != nil {
					return
				}
			}
		}
	}
}

// replyTo returns the messages that answer one.
func (p netlinkProtocol) replyTo(message syscall.NetlinkMessage, atHome bool) (replies [][]byte) {
	header := message.Header
	send := func(kind, flags uint16, body []byte) {
		reply := unix.NlMsghdr{Len: uint32(unix.SizeofNlMsghdr + len(body)), Type: kind, Flags: flags, Seq: header.Seq}
		replies = append(replies, slices.Concat(bytesOf(&reply), body))
	}
	r := netlinkRequest{kind: header.Type, dump: header.Flags&unix.NLM_F_DUMP != 0, attributes: map[uint16][]byte{}, atHome: atHome}
	r.header = message.Data[:min(p.headerBytes, len(message.Data))]
	attributes, err := nl.ParseRouteAttr(message.Data[len(r.header):])
	for _, attribute := range attributes {
		r.attributes[attribute.Attr.Type] = attribute.Value
	}
	var answers []netlinkAnswer
	errno := unix.EINVAL
	if err == nil && len(r.header) == p.headerBytes {
		answers, errno = p.answer(r)
	}
	var flags uint16
	if r.dump {
		flags = unix.NLM_F_MULTI
	}
	for _, answer := range answers {
		send(header.Type, flags, answer)
	}
	status := -int32(errno)
	switch {
	case r.dump:
		send(unix.NLMSG_DONE, flags, bytesOf(&status))
	case errno != 0 || header.Flags&unix.NLM_F_ACK != 0:
		send(unix.NLMSG_ERROR, unix.NLM_F_CAPPED, slices.Concat(bytesOf(&status), bytesOf(&header)))
	}
	return replies
}
