package main

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rdmatap/rdmatap/internal/control"
	"github.com/rdmatap/rdmatap/internal/daemon/store"
	"github.com/rdmatap/rdmatap/internal/nic"
)

// board is one second of `stats --watch` for all NICs.
type board struct {
	time time.Time
	nics []boardRow
	// loads has the busy share of each worker of `serve`.
	loads []float64
	// silences has an error for each daemon that does not answer.
	silences []error
	// stopped names the stored NICs that no daemon runs.
	stopped []string
}

// recency says whether a row is of this round, of the last one, or of a daemon that has not answered for longer.
type recency uint8

const (
	answered recency = iota
	repeated
	silent
)

// boardRow is a NIC's latest reading, and the change that led to it. A NIC that is new, or silent, has none.
type boardRow struct {
	statsJSON
	change
	// loads is of the workers that it has to itself.
	loads   []float64
	recency recency
}

// add puts the NICs of a daemon on the board.
func (b *board) add(before, after answer, recency recency) {
	earlier := map[string]control.NamedStats{}
	for _, stats := range before.nics {
		earlier[stats.Name] = stats
	}
	var loads []float64
	if len(before.nics) != 0 && len(after.nics) != 0 {
		loads = loadsBetween(before.nics[0].Workers, after.nics[0].Workers, after.time.Sub(before.time))
	}
	if after.daemon == "" && len(loads) != 0 {
		b.loads, loads = loads, nil
	}
	for _, stats := range after.nics {
		row := boardRow{statsJSON: statsJSON{stats, after.time}, loads: loads, recency: recency}
		if from, known := earlier[stats.Name]; known {
			row.change = changeBetween(from.Stats, stats.Stats, after.time.Sub(before.time))
		}
		b.nics = append(b.nics, row)
	}
}

func busiestFirst(a, b boardRow) int {
	return cmp.Or(
		cmp.Compare(b.perSecond(b.rx.Bytes+b.tx.Bytes), a.perSecond(a.rx.Bytes+a.tx.Bytes)),
		cmp.Compare(b.perSecond(b.dropped()), a.perSecond(a.dropped())),
		store.CompareNames(a.Name, b.Name))
}

func (b board) readings() []statsJSON {
	list := []statsJSON{}
	for _, row := range b.nics {
		if row.recency == answered {
			list = append(list, row.statsJSON)
		}
	}
	return list
}

// summary is the lines above the table.
func (b board) summary() []string {
	var in, out float64
	for _, row := range b.nics {
		in, out = in+row.megabits(row.rx), out+row.megabits(row.tx)
	}
	lines := []string{fmt.Sprintf("%s  NICs: %d, with %.2f Mbit/s in and %.2f out", b.time.Format(time.TimeOnly), len(b.nics), in, out)}
	if len(b.loads) != 0 {
		lines = append(lines, "workers of serve: "+inWords(b.loads, percent)+" busy")
	}
	for _, err := range b.silences {
		lines = append(lines, printable(err.Error()))
	}
	return append(lines, b.outages()...)
}

// outages has a line for each state but up. Such NICs are the least busy, and so the first to be cut off.
func (b board) outages() (lines []string) {
	names := map[string][]string{}
	if len(b.stopped) != 0 {
		names[nic.StateStopped] = b.stopped
	}
	for _, row := range b.nics {
		if row.State != "" && row.State != nic.StateUp && row.recency != silent {
			names[row.State] = append(names[row.State], row.Name)
		}
	}
	for _, state := range slices.Sorted(maps.Keys(names)) {
		lines = append(lines, printable(fmt.Sprintf("%d %s: %s", len(names[state]), state, strings.Join(names[state], " "))))
	}
	return lines
}

var boardHeadings = []string{"RX FPS", "RX MBIT", "TX FPS", "TX MBIT", "HELD", "LOAD", "DROPS"}

func (r boardRow) cells() []string {
	if r.elapsed == 0 {
		cells := slices.Repeat([]string{"-"}, len(boardHeadings))
		if r.recency == silent {
			cells[len(cells)-1] = "no answer"
		}
		return cells
	}
	load := "-"
	if len(r.loads) != 0 {
		load = percent(slices.Max(r.loads))
	}
	// The sum comes first, since a narrow terminal has no room for the reasons.
	drops := count(r.dropped())
	if r.dropped() != 0 {
		drops += " (" + dropsInWords(r.drops) + ")"
	}
	return []string{
		fmt.Sprintf("%.0f", r.perSecond(r.rx.Frames)), fmt.Sprintf("%.2f", r.megabits(r.rx)),
		fmt.Sprintf("%.0f", r.perSecond(r.tx.Frames)), fmt.Sprintf("%.2f", r.megabits(r.tx)),
		percent(r.held), load, drops,
	}
}

// inFull is for a pipe or a file. Each row has the time of its reading, so that grep gives a NIC's history.
func (b board) inFull() string {
	var t table
	t.row(append([]string{"TIME", "NAME", "OWNER"}, boardHeadings...)...)
	for _, row := range b.nics {
		t.row(append([]string{row.Time.Format(time.TimeOnly), row.Name, ownerInShort(row.Owner)}, row.cells()...)...)
	}
	return strings.Join(b.summary(), "\n") + "\n" + t.String() + "\n"
}

// screen is the size of a terminal that can be redrawn, and zero for any other output.
type screen struct{ rows, columns int }

func screenOf(out io.Writer) screen {
	file, isFile := out.(*os.File)
	if !isFile || os.Getenv("TERM") == "dumb" {
		return screen{}
	}
	size, err := unix.IoctlGetWinsize(int(file.Fd()), unix.TIOCGWINSZ)
	if err != nil {
		return screen{}
	}
	// A serial console does not know its size.
	return screen{cmp.Or(int(size.Row), 24), cmp.Or(int(size.Col), 80)}
}

// onScreen redraws a terminal with as many NICs as fit. It goes by their owners, where those name them.
func (b board) onScreen(size screen, first bool) string {
	const home, clearLine, clearBelow = "\x1b[H", "\x1b[K", "\x1b[J"
	const figuresWidth = 60
	// The last row stays empty, or the screen would scroll.
	height, lines, shown := max(size.rows-1, 1), b.summary(), b.nics
	if room := height - len(lines) - 1; len(shown) > room {
		shown = shown[:max(room-1, 0)]
	}
	uses := map[string]int{"-": 1}
	for _, row := range b.nics {
		uses[ownerInShort(row.Owner)]++
		uses[row.Name]++
	}
	var t table
	t.row(append([]string{"NIC"}, boardHeadings...)...)
	for _, row := range shown {
		label := []rune(printable(row.Name))
		if owner := ownerInShort(row.Owner); uses[owner] == 1 {
			label = []rune(printable(owner))
		}
		// The pods of a deployment differ at the end.
		if width := max(size.columns-figuresWidth, unix.IFNAMSIZ); len(label) > width {
			label = append([]rune("..."), label[len(label)-width+len("..."):]...)
		}
		t.row(append([]string{string(label)}, row.cells()...)...)
	}
	lines = append(lines, strings.Split(strings.TrimSuffix(t.String(), "\n"), "\n")...)
	if more := len(b.nics) - len(shown); more != 0 {
		lines = append(lines, fmt.Sprintf("and %d more, none of them busier; a pipe gets all", more))
	}
	var text strings.Builder
	if first { // What the terminal showed goes to its history.
		text.WriteString(strings.Repeat("\n", height))
	}
	text.WriteString(home)
	for _, line := range lines[:min(len(lines), height)] {
		text.WriteString(cutAtAWord(line, size.columns-1) + clearLine + "\n")
	}
	return text.String() + clearBelow
}

// cutAtAWord never leaves a part of a number.
func cutAtAWord(line string, width int) string {
	if runes := []rune(line); len(runes) > width {
		line = string(runes[:width+1])
		return line[:max(strings.LastIndexByte(line, ' '), 0)]
	}
	return line
}
