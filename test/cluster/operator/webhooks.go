package main

import (
	"encoding/json"
	"fmt"
	"net/http"
	"path"
	"slices"
)

// sizeField is what each API version calls a Widget's one field.
var sizeField = map[string]string{"v1alpha1": "length", "v1": "size", "v2": "capacity"}

type widget struct {
	APIVersion string            `json:"apiVersion"`
	Kind       string            `json:"kind"`
	Metadata   json.RawMessage   `json:"metadata"`
	Spec       map[string]string `json:"spec"`
}

// request is that of an AdmissionReview or a ConversionReview.
type request struct {
	UID               string
	Object            widget
	Objects           []widget
	DesiredAPIVersion string
}

type webhook func(request) (response object)

func (answer webhook) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var review struct {
		APIVersion, Kind string
		Request          request
	}
	if err := json.NewDecoder(r.Body).Decode(&review); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	response := answer(review.Request)
	response["uid"] = review.Request.UID
	reply(w, object{"apiVersion": review.APIVersion, "kind": review.Kind, "response": response})
}

func validate(r request) object {
	if r.Object.Spec["size"] == "huge" {
		return object{"allowed": false, "status": object{"message": "no widget is that large"}}
	}
	return object{"allowed": true}
}

func mutate(r request) object {
	if r.Object.Spec["size"] != "" {
		return object{"allowed": true}
	}
	return object{"allowed": true, "patchType": "JSONPatch", "patch": []byte(`[{"op": "add", "path": "/spec", "value": {"size": "medium"}}]`)}
}

// converter is the API versions that this release of the operator knows.
type converter []string

func (known converter) convert(r request) object {
	to := path.Base(r.DesiredAPIVersion)
	for i, w := range r.Objects {
		from := path.Base(w.APIVersion)
		if !slices.Contains(known, from) || !slices.Contains(known, to) {
			return object{"result": object{"status": "Failure", "message": fmt.Sprintf("this release cannot convert %s to %s", from, to)}}
		}
		r.Objects[i].APIVersion = r.DesiredAPIVersion
		r.Objects[i].Spec = map[string]string{sizeField[to]: w.Spec[sizeField[from]]}
	}
	return object{"result": object{"status": "Success"}, "convertedObjects": r.Objects}
}
