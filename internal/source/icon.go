package source

import (
	"encoding/base64"
	"strings"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
)

// Icon is a picture as its publisher gave it. Neither field is checked.
type Icon struct {
	MediaType string
	Data      []byte
}

// IconOf decodes the first of the icons. It returns nil if that is empty or not base64.
func IconOf(icons ...v1alpha1.Icon) *Icon {
	if len(icons) == 0 {
		return nil
	}
	// YAML folds long lines into spaces, and some tools leave the padding out.
	text := strings.TrimRight(strings.Join(strings.Fields(icons[0].Data), ""), "=")
	data, err := base64.RawStdEncoding.DecodeString(text)
	if err != nil || len(data) == 0 {
		return nil
	}
	return &Icon{MediaType: icons[0].MediaType, Data: data}
}
