package drift

import (
	"path"
	"strings"
)

// defaults are what the API server gives the fields of a Deployment that are
// left out. Whoever undoes an edit still owns the field, and it has this value.
var defaults = object{
	"replicas":                      int64(1),
	"type":                          "RollingUpdate",
	"maxSurge":                      "25%",
	"maxUnavailable":                "25%",
	"progressDeadlineSeconds":       int64(600),
	"dnsPolicy":                     "ClusterFirst",
	"restartPolicy":                 "Always",
	"schedulerName":                 "default-scheduler",
	"terminationGracePeriodSeconds": int64(30),
	"terminationMessagePath":        "/dev/termination-log",
	"terminationMessagePolicy":      "File",
	"protocol":                      "TCP",
	"timeoutSeconds":                int64(1),
	"periodSeconds":                 int64(10),
	"successThreshold":              int64(1),
	"failureThreshold":              int64(3),
	"path":                          "/",
	"scheme":                        "HTTP",
	"apiVersion":                    "v1",
	"defaultMode":                   int64(0o644),
	"expirationSeconds":             int64(3600),
}

// isDefault reports whether a field that is missing beside siblings gets that value.
func isDefault(key string, value any, siblings object) bool {
	switch key {
	case "serviceAccount", "serviceAccountName": // Each stands for the other.
		return value == siblings["serviceAccount"] || value == siblings["serviceAccountName"]
	case "imagePullPolicy":
		image, _ := siblings["image"].(string)
		name, _, digested := strings.Cut(path.Base(image), "@")
		if _, tag, _ := strings.Cut(name, ":"); tag == "latest" || tag == "" && !digested {
			return value == "Always"
		}
		return value == "IfNotPresent"
	}
	return value == defaults[key]
}
