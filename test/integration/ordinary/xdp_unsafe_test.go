package ordinary

import (
	"structs"
	"unsafe"

	"golang.org/x/sys/unix"
)

// instruction is struct bpf_insn on a little-endian machine.
type instruction struct {
	_         structs.HostLayout
	code      uint8
	registers uint8 // source<<4 | destination
	offset    int16
	value     int32
}

const xdpDrop, xdpPass = 1, 2

// dropLongFrames drops a frame of more than 1,518 bytes.
var dropLongFrames = []instruction{
	{code: unix.BPF_LDX | unix.BPF_MEM | unix.BPF_W, registers: 1<<4 | 2, offset: 0}, // r2 = data
	{code: unix.BPF_LDX | unix.BPF_MEM | unix.BPF_W, registers: 1<<4 | 3, offset: 4}, // r3 = data_end
	{code: unix.BPF_ALU64 | unix.BPF_ADD, registers: 2, value: 1519},
	{code: unix.BPF_ALU64 | unix.BPF_MOV, value: xdpPass},
	{code: unix.BPF_JMP | unix.BPF_JGT | unix.BPF_X, registers: 3<<4 | 2, offset: 1}, // if r2 > r3, skip one
	{code: unix.BPF_ALU64 | unix.BPF_MOV, value: xdpDrop},
	{code: unix.BPF_JMP | unix.BPF_EXIT},
}

func loadXDP(program []instruction) (fd int, err error) {
	// This is the start of union bpf_attr for BPF_PROG_LOAD.
	request := struct {
		_            structs.HostLayout
		kind, count  uint32
		instructions *instruction
		license      *byte
	}{kind: unix.BPF_PROG_TYPE_XDP, count: uint32(len(program)), instructions: &program[0], license: new(byte)}
	result, _, errno := unix.Syscall(unix.SYS_BPF, unix.BPF_PROG_LOAD, uintptr(unsafe.Pointer(&request)), unsafe.Sizeof(request))
	if errno != 0 {
		return -1, errno
	}
	return int(result), nil
}
