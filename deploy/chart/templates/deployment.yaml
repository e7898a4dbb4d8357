{{- $labels := include "nodetide.selectorLabels" . | fromYaml }}
{{- $apart := dict "topologyKey" "kubernetes.io/hostname" "labelSelector" (dict "matchLabels" $labels) }}
{{- $affinity := deepCopy .Values.affinity }}
{{- if not (hasKey $affinity "podAntiAffinity") }}
{{- $_ := set $affinity "podAntiAffinity" (dict "requiredDuringSchedulingIgnoredDuringExecution" (list $apart)) }}
{{- end }}
{{- $annotations := deepCopy .Values.podAnnotations }}
{{- with .Values.cloudConfig }}
{{- $_ := set $annotations "nodetide.io/cloud-config-checksum" (sha256sum .) }}
{{- end }}
{{- $kubeconfigs := dict "management" .Values.managementKubeconfig "workload" .Values.workloadKubeconfig -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "nodetide.metadata" . | nindent 2 }}
spec:
  replicas: {{ ternary (min 1 .Values.replicas) .Values.replicas .Values.dryRun }}
  # An extra pod would need a node of its own, and the autoscaler would buy one for every upgrade.
  strategy:
    type: RollingUpdate
    rollingUpdate:
      maxSurge: 0
      maxUnavailable: 1
  selector:
    matchLabels:
      {{- toYaml $labels | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (dict) $labels .Values.podLabels .Values.additionalLabels | toYaml | nindent 8 }}
      {{- with $annotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "nodetide.serviceAccount" . | quote }}
      enableServiceLinks: false
      {{- if .Values.hostNetwork }}
      hostNetwork: true
      {{- end }}
      {{- with .Values.dnsPolicy }}
      dnsPolicy: {{ . }}
      {{- end }}
      {{- with .Values.dnsConfig }}
      dnsConfig:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- if and .Values.priorityClassName (not .Values.dryRun) }}
      priorityClassName: {{ .Values.priorityClassName | quote }}
      {{- end }}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      affinity:
        {{- toYaml $affinity | nindent 8 }}
      {{- with .Values.topologySpreadConstraints }}
      topologySpreadConstraints:
        {{- range . }}
        {{- $constraint := deepCopy . }}
        {{- if not (hasKey $constraint "labelSelector") }}
        {{- $_ := set $constraint "labelSelector" (dict "matchLabels" $labels) }}
        {{- end }}
        {{- list $constraint | toYaml | nindent 8 }}
        {{- end }}
      {{- end }}
      nodeSelector:
        {{- toYaml .Values.nodeSelector | nindent 8 }}
      tolerations:
        {{- toYaml .Values.tolerations | nindent 8 }}
      securityContext:
        {{- toYaml .Values.podSecurityContext | nindent 8 }}
      containers:
        - name: nodetide
          {{- $repository := required "image.repository is required: build deploy/Containerfile, push it and name it here" .Values.image.repository }}
          image: {{ printf "%s:%s" $repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [nodetide]
          args:
            {{- include "nodetide.args" . | nindent 12 }}
          env:
            - name: POD_NAME
              valueFrom:
                fieldRef:
                  fieldPath: metadata.name
            - name: POD_NAMESPACE
              valueFrom:
                fieldRef:
                  fieldPath: metadata.namespace
            {{- if eq .Values.cloudProvider "clusterapi" }}
            - name: CAPI_GROUP
              value: {{ .Values.clusterAPI.group | quote }}
            {{- end }}
            {{- with .Values.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          {{- if or .Values.envFromSecret .Values.envFromConfigMap }}
          envFrom:
            {{- with .Values.envFromSecret }}
            - secretRef: {name: {{ quote . }}}
            {{- end }}
            {{- with .Values.envFromConfigMap }}
            - configMapRef: {name: {{ quote . }}}
            {{- end }}
          {{- end }}
          ports:
            - name: http
              containerPort: {{ .Values.port }}
          startupProbe:
            httpGet: {path: /health-check, port: http}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /health-check, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - name: tmp
              mountPath: /tmp
            {{- if .Values.cloudConfig }}
            - name: cloud
              mountPath: /etc/nodetide/cloud
              readOnly: true
            {{- end }}
            {{- /* Whole directories: a subPath mount would never see a rotated Secret. */}}
            {{- range $name, $source := $kubeconfigs }}
            {{- if $source.secret }}
            - name: {{ $name }}
              mountPath: /etc/nodetide/{{ $name }}
              readOnly: true
            {{- end }}
            {{- end }}
            {{- with .Values.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        # For credential plugins and snapshots. In memory, it does not count as local storage that keeps the node.
        - name: tmp
          emptyDir: {medium: Memory, sizeLimit: 16Mi}
        {{- if .Values.cloudConfig }}
        - name: cloud
          configMap:
            name: {{ include "nodetide.name" . }}
        {{- end }}
        {{- range $name, $source := $kubeconfigs }}
        {{- if $source.secret }}
        - name: {{ $name }}
          secret:
            secretName: {{ $source.secret | quote }}
            items:
              - key: {{ $source.key | quote }}
                path: kubeconfig
        {{- end }}
        {{- end }}
        {{- with .Values.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
