// Command replay is the player of test/replay, which builds and runs it. It puts a real worker
// with the real data path between a TAP and rings in plain memory. Whenever that worker
// rests, it plays the card, the peer and the application, off the clock.
//
//	replay                       lists the workloads
//	replay WORK FILE [PROFILE]   plays one, with the card's buffers in the file
//
// It needs a network namespace of its own. It warms up and prints a line. Then it takes a
// turn for each line that it reads, and prints the median nanoseconds that a unit took.
package main

import (
	"bufio"
	"errors"
	"fmt"
	"os"
	"runtime"
	"runtime/pprof"
	"slices"

	"golang.org/x/sys/unix"
)

const (
	// warmUpBatches opens TCP's windows, and goes round all rings.
	warmUpBatches = 70
	turnBatches   = 7
)

var errNotOverlaid = errors.New("this player was not built by test/replay: run `make replay`")

func main() {
	err := run(os.Args[1:])
	if errors.Is(err, errors.ErrUnsupported) {
		fmt.Println(err)
	} else if err != nil {
		fmt.Fprintln(os.Stderr, "replay:", err)
		os.Exit(1)
	}
}

func run(arguments []string) error {
	if len(arguments) < 2 {
		for _, w := range workloads {
			fmt.Printf("%s\t%s\n", w.name, w.unit())
		}
		return nil
	}
	at := slices.IndexFunc(workloads, func(w workload) bool { return w.name == arguments[0] })
	if at < 0 {
		return fmt.Errorf("%w: this commit has no such work", errors.ErrUnsupported)
	}
	runtime.GOMAXPROCS(3) // as the daemon has for one worker
	buffers, err := mapFile(arguments[1])
	if err != nil {
		return fmt.Errorf("map the buffers: %w", err)
	}
	s, err := newStage(workloads[at], buffers)
	if err != nil {
		return err
	}
	if _, err := s.turn(warmUpBatches); err != nil {
		return err
	}
	s.traffic.warm = true
	if len(arguments) > 2 {
		profile, err := os.Create(arguments[2])
		if err != nil {
			return err
		}
		if err := pprof.StartCPUProfile(profile); err != nil {
			return err
		}
		defer pprof.StopCPUProfile()
	}
	fmt.Println("ready")
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		times, err := s.turn(turnBatches)
		if err != nil {
			return err
		}
		slices.Sort(times)
		fmt.Println(times[len(times)/2])
	}
	return s.nic.checkDrops()
}

func mapFile(path string) ([]byte, error) {
	const size = 8 << 20
	file, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	if err := file.Truncate(size); err != nil {
		return nil, err
	}
	return unix.Mmap(int(file.Fd()), 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED|unix.MAP_POPULATE)
}
