package verbs_test

import (
	"fmt"
	"log"

	"golang.org/x/sys/unix"

	"github.com/rdmatap/rdmatap/verbs"
)

// must keeps the examples short.
func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

// This lists the devices, and says what each can do.
func ExampleDevices() {
	for _, device := range must(verbs.Devices()) {
		context := must(device.Open())
		port, offers := must(context.QueryPort(1)), must(context.Capabilities())
		fmt.Printf("%s: Ethernet %t, link %t, checksum offload %t\n", device.Name, port.Ethernet, port.Active, offers.Checksum)
		check(context.Close())
	}
	// Output:
	// mlx5_0: Ethernet true, link true, checksum offload true
}

// This sends one frame from the first port of mlx5_0, and waits for the card's report.
// It needs CAP_NET_RAW.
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
	cq := must(context.NewCQ(verbs.CQConfig{Entries: 64}))
	defer cq.Close()
	qp := must(pd.NewQP(verbs.QPConfig{Port: 1, CQ: cq, Sends: 64, SendPieces: 1}))
	defer qp.Close()
	check(qp.Start())

	frame := memory[:60]
	copy(frame, "\xff\xff\xff\xff\xff\xff"+"\x02\x00\x00\x00\x00\x10"+"\x88\xb5"+"hello") // to all, from us, an EtherType for experiments
	batch := make([]verbs.Send, 1)
	batch[0].Set(nil, frame, false)
	check(qp.PostSends(batch, region.Key(), 7))

	// This spins. To sleep, give the completion queue a Channel, and arm it.
	completions := make([]verbs.Completion, 1)
	for must(cq.Poll(completions)) == 0 {
	}
	if status := completions[0].Status(); status != verbs.Success {
		log.Fatal(status)
	}
	fmt.Println("batch", completions[0].ID(), "is sent")
	// Output:
	// batch 7 is sent
}
