# "and ... nodetide_leader" keeps a rule to Nodetide's pods, since the Cluster Autoscaler exports the same names.
# With "== 1" it also leaves out the standbys, which plan nothing.
groups:
  - name: nodetide
    rules:
      - alert: NodetideAbsent
        # A dry run is enough, unless it stands beside a live Nodetide that has gone missing.
        expr: >-
          absent(nodetide_leader)
          unless on () (dry_run_nodetide_leader unless on () last_over_time(nodetide_leader[1d]))
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: No Nodetide replica is being scraped. Check that its pods run.

      - alert: NodetideNoLeader
        expr: sum without (instance, pod) (nodetide_leader) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No replica holds the Lease, so Nodetide scales nothing. nodetide status names the holder.

      - alert: NodetideLoopFailing
        expr: >-
          time() - cluster_autoscaler_last_activity{activity="mainSuccessful"} > 300
          and ignoring (activity) nodetide_leader == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The leader has not finished a loop for over five minutes. See /status and its log.

      - alert: NodetideClusterUnhealthy
        expr: cluster_autoscaler_cluster_safe_to_autoscale == 0 and nodetide_leader == 1
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: Scaling has stopped, as too many nodes are unready or a server is out of reach. /status says which.

      - alert: NodetideCacheStale
        expr: max without (cache) (nodetide_cache_age_seconds) > 300
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A replica is out of touch with an API server or its provider. /status shows each cache's age.

      - alert: NodetidePodsUnserved
        expr: nodetide_unserved_pods > 0 and nodetide_leader == 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Pods are pending that no group can grow for. nodetide explain pod says why.

      - alert: NodetidePodsWaitLong
        expr: histogram_quantile(0.9, rate(nodetide_pod_wait_seconds_bucket[30m])) > 600 and nodetide_leader == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Over a tenth of the pods that needed a node waited more than ten minutes. Look for slow or failing groups.

      - alert: NodetideCostMostlyUnused
        expr: >-
          sum without (node_group, estimate) (nodetide_unused_hourly_cost)
          > 0.5 * sum without (node_group, estimate) (nodetide_hourly_cost)
          and nodetide_leader == 1
        for: 6h
        labels: {severity: info}
        annotations:
          summary: Over half of what the nodes cost has been unused for six hours. The status page shows what blocks their removal.

      - alert: NodetideGroupFailing
        # A group leaves back-off for each new attempt, which would reset a plain "for".
        expr: avg_over_time(nodetide_group_backoff[30m]) > 0.5 and ignoring (node_group) nodetide_leader == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node_group }} keeps failing to deliver nodes."

      - alert: NodetideGroupAtMaximum
        expr: >-
          nodetide_group_size{kind="target"} >= ignoring (kind) nodetide_group_size{kind="max"}
          and ignoring (kind) nodetide_group_size{kind="max"} > ignoring (kind) nodetide_group_size{kind="min"}
          and ignoring (node_group) nodetide_leader == 1
        for: 30m
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.node_group }} is at its maximum size."

      - alert: NodetideLimiterSaturated
        expr: >-
          sum without (code, method, host) (rate(rest_client_requests_total[5m])) > 0.9 * (nodetide_limiter_qps > 0)
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Requests stay at the limit, which delays scaling. Raise --kube-api-qps.

      - alert: NodetideProblems
        expr: nodetide_problems > 0 and nodetide_leader == 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: A group, annotation or permission is wrong. nodetide status lists the problems.

      - alert: NodetidePaused
        expr: nodetide_paused > 0 and nodetide_leader == 1
        for: 6h
        labels: {severity: info}
        annotations:
          summary: A nodetide.io/pause annotation has been in place for six hours.
