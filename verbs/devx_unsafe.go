package verbs

// #include "verbs.h"
import "C"

import (
	"encoding/binary"
	"unsafe"
)

// These calls pass firmware commands through DevX, which older cards and kernels lack.
// Their numbers and layouts are those of Linux's include/linux/mlx5/mlx5_ifc.h.
const (
	queryHCACap, allocFlowCounter = 0x100, 0x939
	commandLength                 = 16
)

func firmwareCommand(opcode, modifier uint16) (command [commandLength]byte) {
	binary.BigEndian.PutUint16(command[0:], opcode)
	binary.BigEndian.PutUint16(command[6:], modifier)
	return command
}

// MaxCounters asks the firmware how many flow counters the function may have.
func (c *Context) MaxCounters() (uint32, error) {
	const step = "ask the firmware for its flow counters"
	const currentGeneral, upperHalf, lowerHalf = 1, 0x2c0 / 8, 0x350 / 8 // max_flow_counter_31_16 and _15_0
	if c.c == nil {
		return 0, errClosed(step)
	}
	in, out := firmwareCommand(queryHCACap, currentGeneral), make([]byte, commandLength+4096)
	err := check(step, C.mlx5dv_devx_general_cmd(c.c, unsafe.Pointer(&in), commandLength, unsafe.Pointer(&out[0]), C.size_t(len(out))))
	caps := out[commandLength:]
	return uint32(binary.BigEndian.Uint16(caps[upperHalf:]))<<16 | uint32(binary.BigEndian.Uint16(caps[lowerHalf:])), err
}

// TryCounter has the firmware make a flow counter, and gives it back.
func (c *Context) TryCounter() error {
	const step = "try a flow counter"
	if c.c == nil {
		return errClosed(step)
	}
	in, out := firmwareCommand(allocFlowCounter, 0), [commandLength]byte{}
	counter, errno := C.mlx5dv_devx_obj_create(c.c, unsafe.Pointer(&in), commandLength, unsafe.Pointer(&out), commandLength)
	if counter == nil {
		return failed(step, errno)
	}
	return check(step, C.mlx5dv_devx_obj_destroy(counter))
}
