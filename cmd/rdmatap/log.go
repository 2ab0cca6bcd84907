package main

import (
	"io"

	"go.uber.org/zap"
	"go.uber.org/zap/buffer"
	"go.uber.org/zap/zapcore"
)

// newLogger returns a logger that lets every level through, because the daemon
// applies a level of its own to each NIC.
func newLogger(out io.Writer, asJSON bool) *zap.Logger {
	config := zap.NewProductionEncoderConfig()
	config.EncodeTime = zapcore.ISO8601TimeEncoder
	config.EncodeDuration = zapcore.StringDurationEncoder
	encoder := zapcore.NewJSONEncoder(config)
	if !asJSON {
		config.EncodeLevel = zapcore.CapitalLevelEncoder
		encoder = consoleEncoder{zapcore.NewConsoleEncoder(config)}
	}
	return zap.New(zapcore.NewCore(encoder, zapcore.Lock(zapcore.AddSync(out)), zap.DebugLevel))
}

// consoleEncoder keeps a link's name in a message from forging a line or
// driving the terminal. zap escapes only the fields.
type consoleEncoder struct{ zapcore.Encoder }

func (e consoleEncoder) Clone() zapcore.Encoder { return consoleEncoder{e.Encoder.Clone()} }

func (e consoleEncoder) EncodeEntry(entry zapcore.Entry, fields []zapcore.Field) (*buffer.Buffer, error) {
	entry.Message = printable(entry.Message)
	return e.Encoder.EncodeEntry(entry, fields)
}
