package pod

import (
	"cmp"
	"strconv"
	"strings"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"

	davit "github.com/davit/davit/api/v1alpha1"
	"github.com/davit/davit/internal/source/grpc"
	"github.com/davit/davit/internal/source/pod/helper"
)

const (
	// content is the container that runs the source's image.
	content    = "content"
	helperDir  = "/.davit"
	helperFile = helperDir + "/helper"
	// usualUser is the one that catalog images are built for.
	usualUser = 1001
	// annotationUsers has the user IDs that OpenShift allows in a namespace, as FIRST/COUNT or FIRST-LAST.
	annotationUsers = "openshift.io/sa.scc.uid-range"
)

// Source is the CatalogSource that a pod works for, and lies beside.
type Source struct {
	Key     types.NamespacedName
	UID     types.UID
	Secrets []string
	Config  v1alpha1.GrpcPodConfig
}

// server runs a catalog image's own program.
func server(s Source, image string) *corev1.Pod {
	pod := base(s, image)
	c := &pod.Spec.Containers[0]
	c.Ports = []corev1.ContainerPort{{Name: "grpc", ContainerPort: grpc.Port}}
	// No other probe, so that a slow start is never cut short.
	c.ReadinessProbe = &corev1.Probe{PeriodSeconds: 1, ProbeHandler: corev1.ProbeHandler{TCPSocket: &corev1.TCPSocketAction{Port: intstr.FromInt32(grpc.Port)}}}
	if target := s.Config.MemoryTarget; target != nil {
		c.Resources.Requests[corev1.ResourceMemory] = *target
		c.Env = []corev1.EnvVar{{Name: "GOMEMLIMIT", Value: strconv.FormatInt(target.Value(), 10)}}
	}
	return pod
}

// copier runs the helper in an image, in place of any program of its own.
func copier(s Source, image, helperImage string, dirs []string) *corev1.Pod {
	pod := base(s, image)
	pod.Spec.Volumes = []corev1.Volume{{Name: "helper", VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}}}
	c := &pod.Spec.Containers[0]
	c.VolumeMounts = []corev1.VolumeMount{{Name: "helper", MountPath: helperDir}}
	install := c.DeepCopy()
	install.Name, install.Image, install.ImagePullPolicy = "helper", helperImage, corev1.PullIfNotPresent
	install.Args = []string{helper.Command, helper.Install, helperFile}
	pod.Spec.InitContainers = []corev1.Container{*install}
	c.Command = []string{helperFile, helper.Command, helper.Serve}
	for _, dir := range dirs {
		// The kubelet would expand $(NAME).
		c.Command = append(c.Command, strings.ReplaceAll(dir, "$", "$$"))
	}
	return pod
}

func base(s Source, image string) *corev1.Pod {
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: s.Key.Namespace,
			Labels:    map[string]string{davit.LabelFetchedFor: string(s.UID)},
			OwnerReferences: []metav1.OwnerReference{{
				APIVersion: v1alpha1.CatalogSourceCRDAPIVersion, Kind: v1alpha1.CatalogSourceKind, Name: s.Key.Name, UID: s.UID, Controller: new(true),
			}},
		},
		Spec: corev1.PodSpec{
			RestartPolicy:                 corev1.RestartPolicyNever,
			ActiveDeadlineSeconds:         new(int64(lifetime.Seconds())),
			TerminationGracePeriodSeconds: new(int64(1)),
			AutomountServiceAccountToken:  new(false),
			EnableServiceLinks:            new(false),
			NodeSelector:                  s.Config.NodeSelector,
			Tolerations:                   s.Config.Tolerations,
			Affinity:                      s.Config.Affinity,
			PriorityClassName:             *cmp.Or(s.Config.PriorityClassName, new("")),
			Containers: []corev1.Container{{
				Name: content, Image: image,
				// For a digest too: the node may hold the image because another tenant could pull it.
				ImagePullPolicy:          corev1.PullAlways,
				TerminationMessagePolicy: corev1.TerminationMessageFallbackToLogsOnError,
				Resources: corev1.ResourceRequirements{Requests: corev1.ResourceList{
					corev1.ResourceCPU: resource.MustParse("10m"), corev1.ResourceMemory: resource.MustParse("50Mi"),
				}},
			}},
		},
	}
	if len(pod.Spec.NodeSelector) == 0 {
		pod.Spec.NodeSelector = map[string]string{corev1.LabelOSStable: "linux"}
	}
	for _, name := range s.Secrets {
		if name != "" {
			pod.Spec.ImagePullSecrets = append(pod.Spec.ImagePullSecrets, corev1.LocalObjectReference{Name: name})
		}
	}
	return pod
}

// confine makes a pod meet the restricted Pod Security Standard. With legacy
// it runs as its image says, if the namespace allows that.
func confine(pod *corev1.Pod, s Source, namespace *corev1.Namespace) {
	if s.Config.SecurityContextConfig == v1alpha1.Legacy {
		return
	}
	user := int64(usualUser)
	if users, onOpenShift := namespace.Annotations[annotationUsers]; onOpenShift {
		first, _, _ := strings.Cut(strings.Replace(users, "-", "/", 1), "/")
		if id, err := strconv.ParseInt(first, 10, 32); err == nil && id > 0 {
			user = id
		}
	}
	pod.Spec.SecurityContext = &corev1.PodSecurityContext{
		RunAsNonRoot: new(true), RunAsUser: &user, SeccompProfile: &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
	}
	for _, containers := range [][]corev1.Container{pod.Spec.InitContainers, pod.Spec.Containers} {
		for i := range containers {
			containers[i].SecurityContext = &corev1.SecurityContext{
				AllowPrivilegeEscalation: new(false), Capabilities: &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
			}
		}
	}
}
