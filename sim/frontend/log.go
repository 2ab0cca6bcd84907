package frontend

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"golang.org/x/sys/unix"
)

// LogPageBytes is how much memory one bit of the log stands for.
const LogPageBytes = 4096

// Log is the bitmap in which a back end marks the pages that it writes during a migration.
type Log struct {
	FD     int
	bitmap []byte
}

// NewLog makes a log for the addresses below end.
func NewLog(end GuestAddress) (*Log, error) {
	const bitsPerByte, wordBytes = 8, 8
	size := roundUp(uint64(end), LogPageBytes*bitsPerByte*wordBytes) / LogPageBytes / bitsPerByte
	fd, bitmap, err := sharedFile("log", int(size))
	if err != nil {
		return nil, fmt.Errorf("make a log: %w", err)
	}
	return &Log{fd, bitmap}, nil
}

// Size is the bitmap's, in bytes.
func (l *Log) Size() int { return len(l.bitmap) }

// Take clears the log, and returns the addresses of the pages that were marked, in rising order.
func (l *Log) Take() (pages []GuestAddress) {
	for offset := 0; offset < len(l.bitmap); offset += 4 {
		for marks, page := wordAt(l.bitmap, offset).Swap(0), offset*8; marks != 0; marks, page = marks>>1, page+1 {
			if marks&1 != 0 {
				pages = append(pages, GuestAddress(page)*LogPageBytes)
			}
		}
	}
	return pages
}

// Close releases the log.
func (l *Log) Close() error { return errors.Join(unix.Munmap(l.bitmap), unix.Close(l.FD)) }

// SendLog gives the back end a log. It needs ProtocolLog.
func (c *Conn) SendLog(l *Log) error {
	const offset = 0
	if err := c.Send(Message{SetLogBase, FlagVersion, Words(uint64(l.Size()), offset), []int{l.FD}}); err != nil {
		return err
	}
	// The text gives this reply no payload. Some back ends send a verdict.
	verdict, err := c.Reply(SetLogBase)
	if len(verdict) == 8 && le.Uint64(verdict) != 0 {
		return fmt.Errorf("%w %v", ErrRefused, SetLogBase)
	}
	return err
}

// StartLogging begins a migration, with a new log for all the present memory.
func (d *Device) StartLogging() error {
	var end GuestAddress
	for _, r := range d.Memory.Regions() {
		end = max(end, r.End())
	}
	log, err := NewLog(end)
	if err != nil {
		return err
	}
	if err := errors.Join(d.Conn.SendLog(log), d.dropLog()); err != nil {
		return errors.Join(err, log.Close())
	}
	d.Log = log
	if err := d.sendLogging(d.Config.Features | LogAll); err != nil {
		return err
	}
	for _, q := range d.Queues() {
		q.writes = &pageSet{pages: map[GuestAddress]bool{}, earlier: int(q.UsedIndex() - q.collected)}
	}
	return nil
}

// StopLogging ends a migration, and closes the log.
func (d *Device) StopLogging() error {
	return errors.Join(d.dropLog(), d.sendLogging(d.Config.Features&^LogAll))
}

func (d *Device) sendLogging(features Features) error {
	if err := d.Conn.Set(SetFeatures, Words(uint64(features))); err != nil {
		return err
	}
	for _, q := range d.Queues() {
		if err := d.Conn.Set(SetVringAddr, d.Addresses(q).Bytes()); err != nil {
			return err
		}
	}
	return d.Conn.Sync()
}

func (d *Device) dropLog() error {
	log := d.Log
	if log == nil {
		return nil
	}
	d.Log = nil
	for _, q := range d.Queues() {
		q.writes = nil
	}
	return log.Close()
}

// CheckLog takes the log, and returns its pages. It is a violation if they lack one that the back end
// wrote for a chain collected since the last check. A mark follows its write, so Stop the rings first.
func (d *Device) CheckLog() ([]GuestAddress, error) {
	marked := d.Log.Take()
	var err error
	for _, q := range d.Queues() {
		for _, page := range marked {
			delete(q.writes.pages, page)
		}
		if len(q.writes.pages) > 0 {
			err = errors.Join(err, violation("ring %d: it wrote the pages %#x, and did not log them", q.Index, slices.Sorted(maps.Keys(q.writes.pages))))
		}
		*q.writes = pageSet{pages: map[GuestAddress]bool{}, earlier: int(q.UsedIndex() - q.collected)}
	}
	return marked, err
}

// pageSet holds the pages that the back end is known to have written.
type pageSet struct {
	pages map[GuestAddress]bool
	// earlier counts the chains yet to be collected that were used before the set began.
	earlier int
}

func (s *pageSet) add(at GuestAddress, size int) {
	for page := at &^ (LogPageBytes - 1); size > 0 && page < at+GuestAddress(size); page += LogPageBytes {
		s.pages[page] = true
	}
}

// noteWrites records what the back end wrote for the chain that is being collected.
func (q *Queue) noteWrites(c *chain, written int) {
	if q.writes.earlier > 0 {
		q.writes.earlier--
		return
	}
	q.writes.add(q.Used.Guest+indexAt, 2)
	q.writes.add(q.Used.Guest+GuestAddress(q.usedEntryAt(q.collected)), usedEntryBytes)
	for _, p := range c.buffer.pieces {
		n := min(written, len(p.bytes))
		q.writes.add(p.address, n)
		written -= n
	}
}
