package catalog

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
)

// Decode is json.Unmarshal with errors in the terms of a catalog's author. Like
// opm it matches keys in any case and passes over unknown ones. Where a field
// has the wrong type, the others are filled all the same.
func Decode(doc json.RawMessage, into any) error {
	err := json.Unmarshal(doc, into)
	mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err)
	if !ok {
		return err
	}
	field := cmp.Or(mismatch.Field, "the value")
	switch mismatch.Type.Kind() {
	case reflect.String:
		if mismatch.Value == "number" || mismatch.Value == "bool" {
			// By now the channel 4.10 has become the number 4.1, so there is no guessing.
			return fmt.Errorf("%s is a %s and not text: put it in quotes", field, mismatch.Value)
		}
		return fmt.Errorf("%s is not text", field)
	case reflect.Slice:
		return fmt.Errorf("%s is not a list", field)
	case reflect.Struct, reflect.Map:
		return fmt.Errorf("%s is not an object", field)
	default:
		return fmt.Errorf("%s cannot be a %s", field, mismatch.Value)
	}
}
