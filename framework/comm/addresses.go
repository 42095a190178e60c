package comm

import (
	"encoding/binary"
	"errors"
)

// An addressList is what a rank publishes at the start: for each transport, two fields,
// its name and its address. A field is a little-endian 16-bit length and that
// many bytes. The start's own protocol carries the magic number and version.
type addressList []byte

func (l addressList) add(name string, addr []byte) addressList {
	l = append(binary.LittleEndian.AppendUint16(l, uint16(len(name))), name...)
	return append(binary.LittleEndian.AppendUint16(l, uint16(len(addr))), addr...)
}

func (l addressList) field() (value []byte, rest addressList, ok bool) {
	if len(l) < 2 {
		return nil, nil, false
	}
	end := 2 + int(binary.LittleEndian.Uint16(l))
	if end > len(l) {
		return nil, nil, false
	}
	return l[2:end:end], l[end:], true
}

func (l addressList) parse() (map[string][]byte, error) {
	addrs := map[string][]byte{}
	for len(l) > 0 {
		name, rest, _ := l.field()
		addr, rest, ok := rest.field()
		if !ok {
			return nil, errors.New("its list of addresses is malformed")
		}
		addrs[string(name)], l = addr, rest
	}
	return addrs, nil
}
