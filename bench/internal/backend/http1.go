package backend

import (
	"bufio"
	"crypto/sha1"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"time"
)

// SlowDelay is how long the slow backend takes.
const SlowDelay = 50 * time.Millisecond

func smallResponse() []byte {
	return fmt.Appendf(nil, "HTTP/1.1 200 OK\r\nContent-Type: text/plain\r\nContent-Length: %d\r\n\r\n%s", SmallSize, Body(SmallSize))
}

// serveSink answers only after an upload's end, where nginx would answer at once.
func serveSink(conn net.Conn) error {
	response := smallResponse()
	reader := bufio.NewReaderSize(conn, 256<<10)
	for {
		req, err := http.ReadRequest(reader)
		if err != nil {
			return err
		}
		if _, err := io.Copy(io.Discard, req.Body); err != nil {
			return err
		}
		if _, err := conn.Write(response); err != nil {
			return err
		}
	}
}

// serveSlow answers requests that have no body.
func serveSlow(conn net.Conn) error {
	response := smallResponse()
	reader := bufio.NewReader(conn)
	for {
		line, err := reader.ReadSlice('\n')
		if err != nil {
			return err
		}
		if string(line) == "\r\n" {
			time.Sleep(SlowDelay)
			if _, err := conn.Write(response); err != nil {
				return err
			}
		}
	}
}

// LendPath is where a WebSocket goes to Set.Lent after its handshake.
const LendPath = "/lend"

var errLent = errors.New("the connection is another's to close")

// serveWebSocket echoes messages of up to 125 bytes, whose frames have a fixed head (RFC 6455, section 5.2).
func (s *Set) serveWebSocket(conn net.Conn) error {
	reader := bufio.NewReaderSize(conn, 512)
	req, err := http.ReadRequest(reader)
	if err != nil {
		return err
	}
	accept := sha1.Sum([]byte(req.Header.Get("Sec-WebSocket-Key") + "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"))
	if _, err := fmt.Fprintf(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Accept: %s\r\n\r\n",
		base64.StdEncoding.EncodeToString(accept[:])); err != nil {
		return err
	}
	if req.URL.Path == LendPath {
		s.Lent <- conn
		return errLent
	}
	head, reply := make([]byte, 6), make([]byte, 2+127)
	for {
		if _, err := io.ReadFull(reader, head); err != nil {
			return err
		}
		size, mask := head[1]&0x7f, head[2:]
		reply[0], reply[1] = head[0], size
		payload := reply[2 : 2+size]
		if _, err := io.ReadFull(reader, payload); err != nil {
			return err
		}
		for i := range payload {
			payload[i] ^= mask[i%4]
		}
		if _, err := conn.Write(reply[:2+size]); err != nil {
			return err
		}
	}
}
