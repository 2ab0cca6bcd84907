package main

import (
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"
	"github.com/gopacket/gopacket/pcapgo"

	"github.com/rdmatap/rdmatap/bridge"
)

// wholeFrames is above the longest frame that crosses a TAP.
const wholeFrames = 128 << 10

// capture writes a trace as pcapng.
type capture struct {
	writer *pcapgo.NgWriter
	file   *os.File // It is nil for standard output.
}

func newCapture(path string, stdout io.Writer, name string) (c *capture, err error) {
	c, out := &capture{}, stdout
	if path != "-" {
		// The frames are a tenant's.
		if c.file, err = os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600); err != nil {
			return nil, err
		}
		out = c.file
	}
	link := pcapgo.NgInterface{Name: printable(name), LinkType: layers.LinkTypeEthernet, TimestampResolution: 9}
	options := pcapgo.NgWriterOptions{SectionInfo: pcapgo.NgSectionInfo{Application: "rdmatap " + buildVersion()}}
	if c.writer, err = pcapgo.NewNgWriterInterface(out, link, options); err == nil {
		err = c.writer.Flush()
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("write the capture: %w", err), c.close())
	}
	return c, nil
}

// write flushes each frame, so that the capture is whole after an interrupt.
func (c *capture) write(frame bridge.TraceRecord) error {
	if frame.Length > 0 && len(frame.Data) == 0 {
		return errors.New("the daemon is of the first release, which sends no frame's contents: restart it")
	}
	direction := pcapgo.NgEpbFlagDirectionOutbound
	if frame.Direction == "rx" {
		direction = pcapgo.NgEpbFlagDirectionInbound
	}
	info := gopacket.CaptureInfo{Timestamp: frame.Time, CaptureLength: len(frame.Data), Length: max(frame.Length, len(frame.Data))}
	options := pcapgo.NgPacketOptions{Comments: []string{frameInWords(frame)}, Flags: &pcapgo.NgEpbFlags{Direction: direction}}
	err := c.writer.WritePacketWithOptions(info, frame.Data, options)
	if err == nil {
		err = c.writer.Flush()
	}
	if err != nil {
		return fmt.Errorf("write the capture: %w", err)
	}
	return nil
}

func (c *capture) close() error {
	if c.file == nil {
		return nil
	}
	return c.file.Close()
}
