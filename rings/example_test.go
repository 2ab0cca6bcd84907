//go:build cgo

package rings_test

import (
	"fmt"
	"log"

	"golang.org/x/sys/unix"

	"github.com/rdmatap/rdmatap/rings"
	"github.com/rdmatap/rdmatap/verbs"
)

// must keeps the example short.
func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

// This sends three frames from the first port of mlx5_0 with one doorbell, and prints
// "3 frames are sent". Package verbs only makes the queues. It needs CAP_NET_RAW.
func Example() {
	// The card reads only registered memory, which must lie outside Go's heap.
	memory := must(unix.Mmap(-1, 0, 4096, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS))
	defer func() { check(unix.Munmap(memory)) }()

	context := must(verbs.Open("mlx5_0"))
	defer context.Close()
	pd := must(context.NewPD())
	defer pd.Close()
	region := must(pd.RegisterRelaxed(memory))
	defer region.Close()
	cq := must(context.NewCQ(verbs.CQConfig{Entries: 64, Direct: true}))
	defer cq.Close()
	qp := must(pd.NewQP(verbs.QPConfig{Port: 1, CQ: cq, Sends: 64, SendPieces: 1}))
	defer qp.Close()
	check(qp.Start())

	ring := must(rings.NewSend(must(qp.Direct()), must(cq.Direct()), region.Key()))

	const count, size = 3, 60
	const header = "\xff\xff\xff\xff\xff\xff" + "\x02\x00\x00\x00\x00\x10" + "\x88\xb5" // to all, from us, an EtherType for experiments
	for i := range count {
		frame := memory[i*size:][:size]
		copy(frame, fmt.Sprint(header, "hello ", i))
		// Some cards need the first 18 bytes in the request itself.
		check(ring.Post(&rings.Request{Inline: frame[:18], Segments: [][]byte{frame[18:]}}))
	}
	end := ring.Flush()

	// The frames' memory is the card's until then. This spins; to sleep, see Send.Arm.
	for must(ring.Poll()) != end {
	}
	fmt.Println(count, "frames are sent")
}
