package uverbs

// #include <rdma/ib_user_verbs.h>
// #include <rdma/mlx5-abi.h>
import "C"

import (
	"encoding/binary"
	"maps"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/rdmatap/rdmatap/sim/simctl"
)

// request is one command of the write ABI (ib_uverbs_write in Linux) or one method of
// the ioctl ABI, and its answer.
type request struct {
	*client
	name     string
	extended bool
	// core and driver are the two parts of the command. In a plain command core
	// holds both until the handler says where it ends.
	core, driver []byte
	// coreRoom and driverRoom are the sizes offered for the answer's two parts.
	coreRoom, driverRoom int
	answer               []byte
	file                 *os.File
	// attributes are all that a method has, in both directions.
	attributes []*attribute
	// hangs says that the command was not run, and that file is the pipe to wait on.
	hangs bool
}

type command struct {
	name string
	run  func(*Device, *request) unix.Errno
}

const extended = C.IB_USER_VERBS_CMD_FLAG_EXTENDED

var commands = map[uint32]command{
	C.IB_USER_VERBS_CMD_GET_CONTEXT:         {"GET_CONTEXT", (*Device).getContext},
	C.IB_USER_VERBS_CMD_QUERY_DEVICE:        {"QUERY_DEVICE", (*Device).queryDevice},
	C.IB_USER_VERBS_CMD_QUERY_PORT:          {"QUERY_PORT", (*Device).queryPort},
	C.IB_USER_VERBS_CMD_ALLOC_PD:            {"ALLOC_PD", (*Device).allocPD},
	C.IB_USER_VERBS_CMD_DEALLOC_PD:          {"DEALLOC_PD", (*Device).deallocPD},
	C.IB_USER_VERBS_CMD_REG_MR:              {"REG_MR", (*Device).registerMR},
	C.IB_USER_VERBS_CMD_DEREG_MR:            {"DEREG_MR", (*Device).deregisterMR},
	C.IB_USER_VERBS_CMD_CREATE_COMP_CHANNEL: {"CREATE_COMP_CHANNEL", (*Device).createChannel},
	C.IB_USER_VERBS_CMD_CREATE_CQ:           {"CREATE_CQ", (*Device).createCQ},
	C.IB_USER_VERBS_CMD_DESTROY_CQ:          {"DESTROY_CQ", (*Device).destroyCQ},
	C.IB_USER_VERBS_CMD_CREATE_QP:           {"CREATE_QP", (*Device).createQP},
	C.IB_USER_VERBS_CMD_QUERY_QP:            {"QUERY_QP", (*Device).queryQP},
	C.IB_USER_VERBS_CMD_MODIFY_QP:           {"MODIFY_QP", (*Device).modifyQP},
	C.IB_USER_VERBS_CMD_DESTROY_QP:          {"DESTROY_QP", (*Device).destroyQP},

	extended | C.IB_USER_VERBS_EX_CMD_QUERY_DEVICE:        {"QUERY_DEVICE", (*Device).queryDevice},
	extended | C.IB_USER_VERBS_EX_CMD_CREATE_CQ:           {"CREATE_CQ", (*Device).createCQ},
	extended | C.IB_USER_VERBS_EX_CMD_MODIFY_CQ:           {"MODIFY_CQ", (*Device).modifyCQ},
	extended | C.IB_USER_VERBS_EX_CMD_CREATE_QP:           {"CREATE_QP", (*Device).createQP},
	extended | C.IB_USER_VERBS_EX_CMD_CREATE_FLOW:         {"CREATE_FLOW", (*Device).createFlow},
	extended | C.IB_USER_VERBS_EX_CMD_DESTROY_FLOW:        {"DESTROY_FLOW", (*Device).destroyFlow},
	extended | C.IB_USER_VERBS_EX_CMD_CREATE_WQ:           {"CREATE_WQ", (*Device).createWQ},
	extended | C.IB_USER_VERBS_EX_CMD_MODIFY_WQ:           {"MODIFY_WQ", (*Device).modifyWQ},
	extended | C.IB_USER_VERBS_EX_CMD_DESTROY_WQ:          {"DESTROY_WQ", (*Device).destroyWQ},
	extended | C.IB_USER_VERBS_EX_CMD_CREATE_RWQ_IND_TBL:  {"CREATE_RWQ_IND_TBL", (*Device).createTable},
	extended | C.IB_USER_VERBS_EX_CMD_DESTROY_RWQ_IND_TBL: {"DESTROY_RWQ_IND_TBL", (*Device).destroyTable},
}

// execute runs one command, with the lock held.
func (d *Device) execute(cl *client, message []byte) reply {
	const headerSize, extendedSize = C.sizeof_struct_ib_uverbs_cmd_hdr, C.sizeof_struct_ib_uverbs_ex_cmd_hdr
	header := decode[C.struct_ib_uverbs_cmd_hdr](message)
	cmd, known := commands[uint32(header.command)]
	if !known || len(message) < headerSize {
		return reply{errno: unix.EOPNOTSUPP}
	}
	r := &request{client: cl, name: cmd.name, extended: header.command&extended != 0, core: message[headerSize:]}
	var address uint64
	if r.extended {
		more := decode[C.struct_ib_uverbs_ex_cmd_hdr](r.core)
		coreSize := int(header.in_words) * 8
		if len(r.core) != extendedSize+coreSize+int(more.provider_in_words)*8 {
			return reply{errno: unix.EINVAL}
		}
		r.core, r.driver = r.core[extendedSize:][:coreSize], r.core[extendedSize+coreSize:]
		r.coreRoom, r.driverRoom, address = int(header.out_words)*8, int(more.provider_out_words)*8, uint64(more.response)
	} else if header.out_words > 0 && len(r.core) >= 8 {
		r.coreRoom, address = int(header.out_words)*4, binary.NativeEndian.Uint64(r.core)
	}
	if r.name == "GET_CONTEXT" && asksForDevX(r) {
		// libmlx5 then asks again without it; that is the command to count.
		return reply{errno: unix.EOPNOTSUPP}
	}
	return d.run(cmd, r, address)
}

// run runs a command of either ABI, whose answer goes to address.
func (d *Device) run(cmd command, r *request, address uint64) reply {
	d.card.CountCommand(r.name)
	errno := d.admit(r)
	switch {
	case errno != 0:
	case d.hangs.names[r.name]:
		errno = d.hang(r)
	default:
		errno = cmd.run(d, r)
	}
	if errno != 0 {
		d.card.Counters.Refused++
		return reply{errno: errno}
	}
	return reply{address: address, body: r.answer, file: r.file, wait: r.hangs}
}

// admit decides whether a command is run at all.
func (d *Device) admit(r *request) unix.Errno {
	destroys := strings.HasPrefix(r.name, "DE")
	switch {
	case d.firmwareDead && !destroys:
		// mlx5_internal_err_ret_value in Linux, which also lets destroys succeed.
		return unix.ENOLINK
	case r.Dead && (!destroys || !d.firmwareDead && !d.card.Config.Lenient.DestroyAfterRemoval):
		return unix.EIO
	}
	if (r.uar == nil) != (r.name == "GET_CONTEXT") {
		return unix.EINVAL
	}
	errno := d.card.InjectedFailure(r.name)
	if errno != 0 && destroys {
		r.Excused = true
	}
	if errno == 0 && d.atLimit(r.name) {
		return unix.ENOMEM
	}
	return errno
}

// atLimit reports whether the card has no room for what a command would create.
func (d *Device) atLimit(name string) bool {
	var pds, mrs, cqs, wqs, tables, qps, flows int
	for _, cl := range d.clients {
		if !cl.Dead {
			pds, mrs, cqs, wqs = pds+len(cl.pds), mrs+len(cl.mrs), cqs+len(cl.cqs), wqs+len(cl.wqs)
			tables, qps, flows = tables+len(cl.tables), qps+len(cl.qps), flows+len(cl.flows)
		}
	}
	switch limits := &d.card.Config.Limits; name {
	case "ALLOC_PD":
		return pds >= limits.PDs
	case "REG_MR":
		return mrs >= limits.MRs
	case "CREATE_CQ":
		return cqs >= limits.CQs
	case "CREATE_WQ":
		return wqs >= limits.WQs
	case "CREATE_RWQ_IND_TBL":
		return tables >= limits.Tables
	case "CREATE_QP":
		return qps >= limits.QPs
	case "CREATE_FLOW":
		return flows >= limits.Flows
	}
	return false
}

// HasCommand implements nic.FrontEnd.
func (d *Device) HasCommand(name string) bool {
	all := slices.AppendSeq(slices.Collect(maps.Values(commands)), maps.Values(methods))
	return slices.ContainsFunc(all, func(cmd command) bool { return cmd.name == name })
}

// arguments decodes the core part of a command.
func arguments[T any](r *request) *T {
	if size := sizeOf[T](); !r.extended && len(r.core) > size {
		r.core, r.driver = r.core[:size], r.core[size:]
	}
	return decode[T](r.core)
}

// respond sets the answer. Either part is cut to the room offered for it.
func (r *request) respond(core, driver []byte) unix.Errno {
	if !r.extended {
		r.coreRoom, r.driverRoom = min(r.coreRoom, len(core)), max(r.coreRoom-len(core), 0)
	}
	r.answer = make([]byte, r.coreRoom+min(r.driverRoom, len(driver)))
	copy(r.answer[:r.coreRoom], core)
	copy(r.answer[r.coreRoom:], driver)
	return 0
}

// refuse fails a command that a correct client would not have sent.
func (d *Device) refuse(r *request, errno unix.Errno, kind simctl.ViolationKind, format string, args ...any) unix.Errno {
	d.card.Violate(&r.Owner, kind, r.name+": "+format, args...)
	return errno
}

func (d *Device) unknownHandle(r *request) unix.Errno {
	return d.refuse(r, unix.EINVAL, simctl.BadCommand, "it names an object that this context does not have")
}

func asksForDevX(r *request) bool {
	arguments[C.struct_ib_uverbs_get_context](r)
	return decode[C.struct_mlx5_ib_alloc_ucontext_req_v2](r.driver).flags&C.MLX5_IB_ALLOC_UCTX_DEVX != 0
}

func isPowerOfTwo(n uint32) bool { return n != 0 && n&(n-1) == 0 }
