package backend

import (
	"bufio"
	"bytes"
	"errors"
	"net"
	"strings"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"
)

// GRPCMessage is a framed protobuf message with one string of 100 bytes.
func GRPCMessage() string { return "\x00\x00\x00\x00\x66\x0a\x64" + strings.Repeat("x", 100) }

// window outlasts any run. The answers are too small for the peer's window to matter.
const window = 1 << 30

// serveGRPC answers each stream when its request has ended, without decoding it.
func serveGRPC(conn net.Conn) error {
	reader, writer := bufio.NewReaderSize(conn, 32<<10), bufio.NewWriterSize(conn, 32<<10)
	if _, err := reader.Discard(len(http2.ClientPreface)); err != nil {
		return err
	}
	framer := http2.NewFramer(writer, reader)
	framer.SetReuseFrames()
	head := encode(
		hpack.HeaderField{Name: ":status", Value: "200"},
		hpack.HeaderField{Name: "content-type", Value: "application/grpc", Sensitive: true})
	trailer := encode(hpack.HeaderField{Name: "grpc-status", Value: "0", Sensitive: true})
	message := []byte(GRPCMessage())

	err := errors.Join(framer.WriteSettings(), framer.WriteWindowUpdate(0, window))
	for err == nil {
		if reader.Buffered() == 0 {
			if err := writer.Flush(); err != nil {
				return err
			}
		}
		var frame http2.Frame
		frame, err = framer.ReadFrame()
		switch f := frame.(type) {
		case *http2.SettingsFrame:
			if !f.IsAck() {
				err = framer.WriteSettingsAck()
			}
		case *http2.PingFrame:
			if !f.IsAck() {
				err = framer.WritePing(true, f.Data)
			}
		case *http2.DataFrame:
			if id := f.StreamID; f.StreamEnded() {
				err = errors.Join(
					framer.WriteHeaders(http2.HeadersFrameParam{StreamID: id, BlockFragment: head, EndHeaders: true}),
					framer.WriteData(id, false, message),
					framer.WriteHeaders(http2.HeadersFrameParam{StreamID: id, BlockFragment: trailer, EndHeaders: true, EndStream: true}))
			}
		}
	}
	return err
}

// encode gives a block that can be sent again and again, provided that each
// field is in the static table or marked sensitive, and so is never indexed.
func encode(fields ...hpack.HeaderField) []byte {
	var block bytes.Buffer
	encoder := hpack.NewEncoder(&block)
	for _, field := range fields {
		_ = encoder.WriteField(field) // a buffer takes everything
	}
	return block.Bytes()
}
