package store

import (
	"net"
	"os"
	"reflect"
	"time"

	"github.com/rdmatap/rdmatap/internal/control"
	"github.com/rdmatap/rdmatap/internal/nic"
)

const (
	// A listing waits censusFactor times as long as the last one took.
	censusFactor = 20
	// timeGrain is more than the coarsest step of a file's time, within which a second change does not show.
	timeGrain = 50 * time.Millisecond
	// livenessInterval is how often a census asks whether a daemon has been killed, which changes no file.
	livenessInterval = 3 * time.Second
)

// Census tells a process of the other NICs on one port, running or stopped, from their records.
type Census struct {
	dir  control.Dir
	port string

	residents []nic.Resident
	records   map[string]counted
	// dirTime is the directory's at the latest listing.
	dirTime, listedAt time.Time
	took              time.Duration
	// mortal is set if a resident ends with its daemon.
	mortal bool
}

// counted is a record, and the file that it was read from.
type counted struct {
	file os.FileInfo
	Record
}

// NewCensus takes the port's name in reservations.
func NewCensus(dir control.Dir, port string) *Census { return &Census{dir: dir, port: port} }

// Others costs one system call while no record changes. It passes over those that it cannot read.
func (c *Census) Others(isOurs func(name string) bool) (others []nic.Resident, changed bool) {
	start := time.Now()
	dir, err := os.Stat(string(c.dir))
	if err != nil || start.Sub(c.listedAt) < censusFactor*c.took && c.took > time.Millisecond/2 {
		return c.residents, false
	}
	settled := dir.ModTime().Equal(c.dirTime) && c.listedAt.Sub(c.dirTime) > timeGrain
	if settled && (!c.mortal || start.Sub(c.listedAt) < livenessInterval) {
		return c.residents, false
	}
	names, err := namesWith(c.dir, recordSuffix)
	if err != nil {
		return c.residents, false
	}
	former, records := c.residents, map[string]counted{}
	c.residents, c.mortal = nil, false
	for _, name := range names {
		if isOurs(name) {
			continue
		}
		record := c.read(name)
		records[name] = record
		mac, err := net.ParseMAC(record.Reservation.MAC)
		if err != nil || len(mac) != 6 || record.Reservation.Port != c.port || record.Transient && !IsClaimed(c.dir, name) {
			continue
		}
		c.mortal = c.mortal || record.Transient
		given, _ := record.Given()
		c.residents = append(c.residents, record.Settings.Resident(given, [6]byte(mac), record.Standing))
	}
	c.records, c.dirTime, c.listedAt, c.took = records, dir.ModTime(), start, time.Since(start)
	return c.residents, !reflect.DeepEqual(former, c.residents)
}

// read returns a zero record for one that cannot be used. Each change of a record makes a new file.
func (c *Census) read(name string) counted {
	path, _ := c.dir.Path(name, recordSuffix)
	file, err := os.Lstat(path)
	if err != nil {
		return counted{}
	}
	if old := c.records[name]; old.file != nil && os.SameFile(old.file, file) && old.file.ModTime().Equal(file.ModTime()) && old.file.Size() == file.Size() {
		return old
	}
	record, _ := Read(c.dir, name)
	return counted{file, record}
}
