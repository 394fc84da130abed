// Package node plays the scheduler and the kubelet of a one-node cluster. It
// writes the statuses that they would, and runs nothing.
package node

import (
	"context"
	"fmt"
	"net/netip"
	"runtime"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
	"k8s.io/component-base/version"

	"github.com/davit/davit/sandbox/internal/queue"
)

const name = "sandbox"

// hostIP comes just before the pods' addresses. There are millions of those
// before the private range ends, so none is used twice.
var hostIP = netip.MustParseAddr("10.128.0.1")

type node struct {
	client kubernetes.Interface

	mu     sync.Mutex
	lastIP netip.Addr
}

// Register creates the Node, and returns the queue that serves its pods.
func Register(ctx context.Context, client kubernetes.Interface, pods cache.SharedInformer) (*queue.Queue[*corev1.Pod], error) {
	if _, err := client.CoreV1().Nodes().Create(ctx, object(metav1.Now()), metav1.CreateOptions{}); err != nil {
		return nil, fmt.Errorf("creating the node: %w", err)
	}
	n := &node{client: client, lastIP: hostIP}
	return queue.New(pods, n.sync)
}

// object has no addresses, so that the API server looks for no kubelet when asked for logs.
func object(now metav1.Time) *corev1.Node {
	capacity := corev1.ResourceList{
		corev1.ResourceCPU:    resource.MustParse("1k"),
		corev1.ResourceMemory: resource.MustParse("4Ti"),
		corev1.ResourcePods:   resource.MustParse("100k"),
	}
	return &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{
			corev1.LabelHostname:   name,
			corev1.LabelOSStable:   "linux",
			corev1.LabelArchStable: runtime.GOARCH,
		}},
		Status: corev1.NodeStatus{
			Capacity:    capacity,
			Allocatable: capacity,
			Conditions: []corev1.NodeCondition{{
				Type: corev1.NodeReady, Status: corev1.ConditionTrue,
				Reason: "KubeletReady", Message: "this node is simulated, and its pods run no code",
				LastHeartbeatTime: now, LastTransitionTime: now,
			}},
			NodeInfo: corev1.NodeSystemInfo{
				KubeletVersion:          version.Get().GitVersion,
				ContainerRuntimeVersion: "simulated://1",
				OperatingSystem:         "linux",
				Architecture:            runtime.GOARCH,
			},
		},
	}
}

// sync takes a pod one step further. The write brings the pod back for the next.
func (n *node) sync(ctx context.Context, pod *corev1.Pod) error {
	pods := n.client.CoreV1().Pods(pod.Namespace)
	if pod.Spec.NodeName == "" {
		if pod.DeletionTimestamp != nil || len(pod.Spec.SchedulingGates) > 0 {
			return nil
		}
		return pods.Bind(ctx, &corev1.Binding{
			ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID},
			Target:     corev1.ObjectReference{Kind: "Node", Name: name},
		}, metav1.CreateOptions{})
	}

	next := pod.DeepCopy()
	n.assignAddress(next)
	advance(next, metav1.Now().Rfc3339Copy())
	if !equality.Semantic.DeepEqual(next.Status, pod.Status) {
		_, err := pods.UpdateStatus(ctx, next, metav1.UpdateOptions{FieldManager: "kubelet"})
		return err
	}
	if grace := pod.DeletionGracePeriodSeconds; grace != nil && *grace > 0 {
		return pods.Delete(ctx, pod.Name, metav1.DeleteOptions{
			GracePeriodSeconds: new(int64(0)),
			Preconditions:      metav1.NewUIDPreconditions(string(pod.UID)),
		})
	}
	return nil
}

func (n *node) assignAddress(pod *corev1.Pod) {
	if pod.Status.PodIP != "" {
		return
	}
	ip := hostIP
	if !pod.Spec.HostNetwork {
		n.mu.Lock()
		n.lastIP = n.lastIP.Next()
		ip = n.lastIP
		n.mu.Unlock()
	}
	pod.Status.HostIP, pod.Status.HostIPs = hostIP.String(), []corev1.HostIP{{IP: hostIP.String()}}
	pod.Status.PodIP, pod.Status.PodIPs = ip.String(), []corev1.PodIP{{IP: ip.String()}}
}
