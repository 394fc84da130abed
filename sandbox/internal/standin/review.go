package standin

import (
	"encoding/json"
	"net/http"

	admissionv1 "k8s.io/api/admission/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
)

// review is an AdmissionReview or a ConversionReview. Their v1 and v1beta1 differ only in name.
type review struct {
	metav1.TypeMeta

	Request struct {
		UID               types.UID                   `json:"uid"`
		DesiredAPIVersion string                      `json:"desiredAPIVersion"`
		Objects           []unstructured.Unstructured `json:"objects"`
	} `json:"request"`
}

// answerReview serves every path, since only the operator knows which are its own.
func answerReview(w http.ResponseWriter, r *http.Request) {
	var asked review
	if err := json.NewDecoder(r.Body).Decode(&asked); err != nil {
		refuse(w, r)
		return
	}
	switch asked.Kind {
	case "AdmissionReview":
		reply(w, http.StatusOK, &admissionv1.AdmissionReview{
			TypeMeta: asked.TypeMeta, Response: &admissionv1.AdmissionResponse{UID: asked.Request.UID, Allowed: true},
		})
	case "ConversionReview":
		answer := &apiextensionsv1.ConversionResponse{UID: asked.Request.UID, Result: metav1.Status{Status: metav1.StatusSuccess}}
		for _, obj := range asked.Request.Objects {
			obj.SetAPIVersion(asked.Request.DesiredAPIVersion)
			answer.ConvertedObjects = append(answer.ConvertedObjects, runtime.RawExtension{Object: &obj})
		}
		reply(w, http.StatusOK, &apiextensionsv1.ConversionReview{TypeMeta: asked.TypeMeta, Response: answer})
	default:
		refuse(w, r)
	}
}
