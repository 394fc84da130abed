package spool

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"encoding/json"

	"github.com/klauspost/compress/s2"
	"github.com/operator-framework/api/pkg/operators/v1alpha1"

	"github.com/davit/davit/internal/source"
)

// Packed is the content of a bundle or a package, compressed. Any part may be empty.
type Packed struct {
	// Display is a bundle's source.Description, or a package's description.
	Display, Icon, Manifests []byte
}

// Bundle packs the display data of a CSV, and the bundle's objects if the catalog has them.
func Bundle(csv *v1alpha1.ClusterServiceVersion, objects []json.RawMessage) (Packed, error) {
	display, err := pack(source.Describe(csv))
	return Packed{Display: display, Icon: packIcon(source.IconOf(csv.Spec.Icon...)), Manifests: packObjects(objects)}, err
}

// Package packs what stands in where a bundle has no description or icon.
func Package(description string, icon *source.Icon) (p Packed, err error) {
	if p.Icon = packIcon(icon); description != "" {
		p.Display, err = pack(description)
	}
	return p, err
}

// Key depends on the content alone. It is empty for no content.
func (p Packed) Key() string {
	if len(p.Display)+len(p.Icon)+len(p.Manifests) == 0 {
		return ""
	}
	var sums []byte
	for _, part := range [][]byte{p.Display, p.Icon, p.Manifests} {
		sum := sha256.Sum256(part)
		sums = append(sums, sum[:]...)
	}
	sum := sha256.Sum256(sums)
	return hex.EncodeToString(sum[:16])
}

func pack[T *source.Description | string](value T) ([]byte, error) {
	data, err := json.Marshal(value)
	return s2.Encode(nil, data), err
}

func packIcon(icon *source.Icon) []byte {
	if icon == nil {
		return nil
	}
	return packObjects([]json.RawMessage{[]byte(icon.MediaType), icon.Data})
}

// packObjects puts each object after its length, as it was saved.
func packObjects(objects []json.RawMessage) []byte {
	if len(objects) == 0 {
		return nil
	}
	var data []byte
	for _, object := range objects {
		data = append(binary.AppendUvarint(data, uint64(len(object))), object...)
	}
	return s2.Encode(nil, data)
}

func splitObjects(data []byte) ([]json.RawMessage, error) {
	var objects []json.RawMessage
	for len(data) > 0 {
		length, n := binary.Uvarint(data)
		if n <= 0 || length > uint64(len(data[n:])) {
			return nil, s2.ErrCorrupt
		}
		objects, data = append(objects, data[n:][:length]), data[n:][length:]
	}
	return objects, nil
}
