package reload

import (
	"encoding/json"
	"errors"
	"os"
	"sync"
	"time"
)

// Parent is the process that started this one for an upgrade. Call State, Ready,
// AwaitCommit, Process.TakeOver and Adopt, in that order.
type Parent struct {
	channel    *channel
	compatible bool
	adopting   sync.WaitGroup
}

// say sends f. A parent that cannot hear it has died, which the next receive shows.
func (p *Parent) say(f frame) { _ = p.channel.send(f) }

// await returns the state in the next frame of a kind, or false if the parent has died.
func (p *Parent) await(k kind) (state []byte, alive bool) {
	for {
		f, err := p.channel.receive()
		if err != nil {
			return nil, false
		}
		closeAll(f.files)
		if f.kind != k {
			continue
		}
		if !p.compatible {
			return nil, true
		}
		return f.payload, true
	}
}

// State returns what the parent sent ahead. It is nil if the parent has died,
// or speaks another version of the protocol.
func (p *Parent) State() []byte {
	state, _ := p.await(kindState)
	return state
}

// Fail tells the parent why this process is about to exit.
func (p *Parent) Fail(reason error) {
	p.say(frame{kind: kindFailed, payload: []byte(reason.Error())})
}

// Ready tells the parent that this release could now serve on the sockets that it holds.
func (p *Parent) Ready(release string, sockets *Sockets) error {
	payload, err := json.Marshal(offer{Protocol: protocolVersion, Release: release, Sockets: sockets.keys()})
	if err == nil {
		p.say(frame{kind: kindReady, payload: payload})
	}
	return err
}

// AwaitCommit returns when this process is to serve: with the parent's latest
// state, or because the parent has died and there is nothing to fall back to.
func (p *Parent) AwaitCommit() (state []byte, parentAlive bool) { return p.await(kindCommit) }

// Adopter prepares to serve a connection that the parent offers, without
// reading it. The files are its own once start is called, which begins to serve them.
type Adopter func(payload []byte, files []*os.File) (start func(), err error)

// Adopt takes the parent's connections, in the background, until it has exited or Close is called.
func (p *Parent) Adopt(adopt Adopter) {
	p.adopting.Go(func() {
		defer p.channel.conn.Close()
		for {
			f, err := p.channel.receive()
			if err != nil || !p.answer(f, adopt) {
				return
			}
		}
	})
}

// answer reports whether the parent still listens.
func (p *Parent) answer(f frame, adopt Adopter) bool {
	if f.kind != kindMove {
		closeAll(f.files)
		return true
	}
	var start func()
	err := errors.New("it is out of descriptors")
	if !f.truncated {
		start, err = adopt(f.payload, f.files)
	}
	if err != nil {
		closeAll(f.files)
		return p.channel.send(frame{kind: kindRefused, id: f.id, payload: []byte(err.Error())}) == nil
	}
	if p.channel.send(frame{kind: kindMoved, id: f.id}) != nil {
		closeAll(f.files)
		return false
	}
	start()
	return true
}

// Close takes no more connections. When it returns, each one that was
// acknowledged has been started, and the parent keeps the rest.
func (p *Parent) Close() {
	_ = p.channel.conn.SetReadDeadline(time.Now())
	// The last answer is given time, since a connection has been prepared for it.
	_ = p.channel.conn.SetWriteDeadline(time.Now().Add(patience))
	p.adopting.Wait()
}
