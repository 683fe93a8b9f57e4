package consul

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"
)

const (
	defaultRecordTTL = 5 * time.Second
	longestRecordTTL = 24 * time.Hour

	serverTypeHTTP = 1
	serverTypeGRPC = 2
)

// record is what a heartbeat record says about its instance.
type record struct {
	addr    string
	ttl     time.Duration
	updated time.Time // by the writer's clock; zero if it gave none
}

// writtenRecord is the format as existing writers have it.
type writtenRecord struct {
	ServiceName string
	IP          string `json:"Ip"`
	Port        string
	Desc        string
	ServerType  int
	TTL         int `json:"Ttl"`
	CreateTime  time.Time
	UpdateTime  time.Time
}

// scalar is a JSON string or number, as text. Records typed by hand mix the two.
type scalar string

func (s *scalar) UnmarshalJSON(text []byte) error {
	if text[0] == '"' || string(text) == "null" {
		return json.Unmarshal(text, (*string)(s))
	}
	*s = scalar(text)
	return nil
}

func (s scalar) String() string { return strings.TrimSpace(string(s)) }

// parseRecord takes field names in any letter case, and ignores those it has no use for.
func parseRecord(value []byte) (record, error) {
	var fields struct {
		IP                    string
		Port, TTL, UpdateTime scalar
	}
	if err := json.Unmarshal(bytes.TrimPrefix(value, []byte(byteOrderMark)), &fields); err != nil {
		if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok && wrong.Field != "" {
			return record{}, errors.New("its Ip is not a string")
		}
		return record{}, errors.New("it is not a JSON object")
	}
	addr, err := joinAddr(fields.IP, fields.Port.String())
	if err != nil {
		return record{}, err
	}
	r := record{addr: addr, ttl: defaultRecordTTL}
	if text := fields.TTL.String(); text != "" && text != "0" {
		seconds, err := strconv.ParseFloat(text, 64)
		if err != nil || !(seconds > 0) {
			return record{}, fmt.Errorf("its Ttl %.20q is not a positive number of seconds", text)
		}
		r.ttl = time.Duration(max(1, min(seconds, longestRecordTTL.Seconds())) * float64(time.Second))
	}
	// The time is only a hint, so one that cannot be read counts as none.
	r.updated, _ = time.Parse(time.RFC3339, fields.UpdateTime.String())
	return r, nil
}
