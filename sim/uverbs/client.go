package uverbs

import (
	"errors"
	"net"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rdmatap/rdmatap/sim/nic"
	"github.com/rdmatap/rdmatap/sim/shim"
)

// maxMessage holds the largest command, which is an indirection table.
const maxMessage = 64 << 10

// handle names an object in commands.
type handle uint32

// client is one open device node, and the verbs context on it. Only its own
// goroutine creates and destroys its objects.
type client struct {
	// Dead is set when the device has failed under the client, and Excused once an
	// injected failure has kept the client from destroying something.
	nic.Owner
	conn    *net.UnixConn
	process *process
	// released are regions to let go of once the command has dropped the lock.
	released []*region

	// uar is nil until there is a context.
	uar    *uar
	domain nic.Domain
	// faults is the client's userfaultfd, or -1.
	faults int
	async  *eventPipe

	pds      map[handle]*protectionDomain
	mrs      map[handle]*memoryRegion
	cqs      map[handle]*completionQueue
	wqs      map[handle]*receiveQueue
	tables   map[handle]*indirectionTable
	qps      map[handle]*queuePair
	flows    map[handle]*flow
	counters map[handle]*counters
	// channels are known by the inode of their pipe. They are pruned once there are pruneAt.
	channels map[uint64]*eventPipe
	pruneAt  int
	// recordPages are the pages of doorbell records, by address.
	recordPages map[uint64]*recordPage
}

// accept serves each connection on a goroutine of its own.
func accept(listener *net.UnixListener, serve func(*net.UnixConn)) {
	for {
		conn, err := listener.AcceptUnix()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil {
			time.Sleep(10 * time.Millisecond)
			continue
		}
		go serve(conn)
	}
}

func peerPID(conn *net.UnixConn) (pid int) {
	if raw, err := conn.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) {
			if peer, err := unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED); err == nil {
				pid = int(peer.Pid)
			}
		})
	}
	return pid
}

func (d *Device) serve(conn *net.UnixConn) {
	defer conn.Close()
	cl := &client{
		conn: conn, faults: -1,
		pds: map[handle]*protectionDomain{}, mrs: map[handle]*memoryRegion{}, cqs: map[handle]*completionQueue{},
		wqs: map[handle]*receiveQueue{}, tables: map[handle]*indirectionTable{}, qps: map[handle]*queuePair{},
		flows: map[handle]*flow{}, counters: map[handle]*counters{},
		recordPages: map[uint64]*recordPage{}, channels: map[uint64]*eventPipe{},
	}
	pid := peerPID(conn)
	d.card.Lock()
	if d.processes[pid] == nil {
		d.processes[pid] = &process{pid: pid, files: map[uint64]*os.File{}}
	}
	cl.process, cl.Dead = d.processes[pid], d.node == nil
	cl.process.clients++
	cl.PID, cl.Stopped = pid, cl.process.stopped
	d.clients[&cl.Owner] = cl
	d.card.Unlock()
	defer d.closeClient(cl)

	message, rights := make([]byte, maxMessage), make([]byte, unix.CmsgSpace(4))
	for {
		size, rightsSize, _, _, err := conn.ReadMsgUnix(message, rights)
		if err != nil || size < sizeOf[shim.Header]() {
			return
		}
		d.card.Lock()
		reply, ok := d.handle(cl, decode[shim.Header](message), message[sizeOf[shim.Header]():size], rights[:rightsSize])
		d.card.Release()
		cl.releaseRegions()
		if ok && cl.reply(reply) != nil {
			return
		}
	}
}

// reply is the answer to a command or a mapping.
type reply struct {
	errno   unix.Errno
	address uint64
	body    []byte
	// file is passed to the client, and closed here.
	file *os.File
	// wait says that the command hangs until file ends.
	wait bool
}

func (d *Device) handle(cl *client, header *shim.Header, body, rights []byte) (reply, bool) {
	switch header.Op {
	case shim.Hello:
		d.adoptFaults(cl, rights)
	case shim.Mapped:
		cl.watchPage(header)
	case shim.Map:
		return cl.mapUAR(header.A, header.B), true
	case shim.Method:
		return d.invoke(cl, header.A, body), true
	default:
		return d.execute(cl, body), true
	}
	return reply{}, false
}

func (cl *client) reply(r reply) error {
	var rights []byte
	if r.file != nil {
		defer r.file.Close()
		rights = unix.UnixRights(int(r.file.Fd()))
	}
	header := shim.Header{Op: shim.Reply, Errno: int32(r.errno), A: r.address}
	if r.wait {
		header.Op = shim.Wait
	}
	_, _, err := cl.conn.WriteMsgUnix(slices.Concat(bytesOf(&header), r.body), rights, nil)
	return err
}

// disconnect takes a client out of the data path.
func (d *Device) disconnect(cl *client) {
	if cl.Dead {
		return
	}
	cl.Dead = true
	for _, f := range cl.flows {
		d.uninstall(f)
	}
	for _, qp := range cl.qps {
		if qp.selfLoopback() {
			d.selfLoopbackQPs--
		}
	}
	if cl.uar != nil {
		d.domains--
	}
	d.dropFaults(cl)
}

// closeClient destroys what a client left when it closed the device, or was killed.
func (d *Device) closeClient(cl *client) {
	cl.conn.Close()
	d.card.Lock()
	d.disconnect(cl)
	cl.Excused = true
	cl.closeEvents()
	for _, qp := range cl.qps {
		d.freeQP(qp)
	}
	for _, q := range cl.wqs {
		d.freeReceiveQueue(q)
	}
	for _, cq := range cl.cqs {
		d.freeCQ(cq)
	}
	for _, mr := range cl.mrs {
		d.freeMR(cl, mr)
	}
	if cl.uar != nil {
		cl.uar.close()
	}
	delete(d.clients, &cl.Owner)
	d.card.Unlock()

	cl.releaseRegions()

	d.card.Lock()
	defer d.card.Unlock()
	cl.process.clients--
	if cl.process.clients == 0 {
		delete(d.processes, cl.process.pid)
		cl.process.close()
	}
}
