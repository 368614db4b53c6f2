# Prometheus rules for a filbert server. The limits are starting points.
# `namespace` keeps models of one name apart under --model-namespacing. If Prometheus gives its targets that label too,
# as on Kubernetes, it renames the server's: then write exported_namespace here.
groups:
  - name: filbert
    rules:
      - record: model:filbert_rows:rate15m
        expr: sum by (namespace, model) (rate(filbert_rows_total[15m]))
      - record: model_column:filbert_missing_cells:share15m
        expr: |
          sum by (namespace, model, column) (rate(filbert_missing_cells_total[15m]))
            / on (namespace, model) group_left model:filbert_rows:rate15m
      - record: model_output:filbert_score:mean1h
        # The sum falls where scores are negative, so it takes no rate(). A series that restarted is left out.
        expr: |
          sum by (namespace, model, output) (delta(filbert_score_sum[1h]) and resets(filbert_score_count[1h]) == 0)
            / sum by (namespace, model, output) (
              increase(filbert_score_count[1h]) and resets(filbert_score_count[1h]) == 0
            )
      - record: model_bin:filbert_drift_cells:increase1h
        # Each version has bins of its own.
        expr: sum by (namespace, model, version, column, bin) (increase(filbert_drift_cells_total[1h]))
      - record: model_bin:filbert_drift_cells:recent
        # Those of the last hour or, where that had too few rows to judge by, of the last day.
        expr: |
          model_bin:filbert_drift_cells:increase1h
            and ignoring (bin) sum without (bin) (model_bin:filbert_drift_cells:increase1h) >= 250
          or sum by (namespace, model, version, column, bin) (increase(filbert_drift_cells_total[1d]))
      - record: model_bin:filbert_drift_cells:share
        # The least share keeps the PSI of an empty bin finite, and is the one that `filbert drift` uses.
        expr: |
          clamp_min(
            model_bin:filbert_drift_cells:recent
              / ignoring (bin) group_left () (sum without (bin) (model_bin:filbert_drift_cells:recent) >= 250),
            0.001
          )
      - record: model_bin:filbert_drift_baseline:share
        expr: clamp_min(max by (namespace, model, version, column, bin) (filbert_drift_baseline_share), 0.001)
      - record: model_column:filbert_drift:psi
        expr: |
          sum without (bin) (
            (model_bin:filbert_drift_cells:share - model_bin:filbert_drift_baseline:share)
              * ln(model_bin:filbert_drift_cells:share / model_bin:filbert_drift_baseline:share)
          )

      - alert: ColumnHasDrifted
        # To leave out a column that always drifts, such as a timestamp, add {column!="NAME"}.
        expr: model_column:filbert_drift:psi > 0.25
        for: 15m
        annotations:
          summary: "{{ $labels.column }} in {{ $labels.model }} has drifted from the model's sample."
      - alert: UnseenCategories
        expr: |
          sum by (namespace, model, column) (rate(filbert_unseen_cells_total[15m]))
            / on (namespace, model) group_left model:filbert_rows:rate15m > 0.05
        for: 15m
        annotations:
          summary: Over 5% of {{ $labels.column }} in {{ $labels.model }} is categories that training never saw.
      - alert: MoreMissingCells
        expr: model_column:filbert_missing_cells:share15m - model_column:filbert_missing_cells:share15m offset 1w > 0.1
        for: 15m
        annotations:
          summary: "{{ $labels.column }} in {{ $labels.model }} is missing far more often than a week ago."
      - alert: ScoresHaveShifted
        expr: abs(model_output:filbert_score:mean1h / model_output:filbert_score:mean1h offset 1w - 1) > 0.25
        for: 1h
        annotations:
          summary: The mean score of {{ $labels.model }} differs by over a quarter from a week ago.
      - alert: RefusedRequests
        # Under --isolate, Triton's own count leaves out what a model refuses.
        expr: |
          sum by (namespace, model) (rate(nv_inference_request_failure[5m]))
            > 0.01 * sum by (namespace, model) (rate(nv_inference_request_success[5m]))
          or sum by (namespace, model) (rate(filbert_refused_requests_total[5m]))
            > 0.01 * sum by (namespace, model) (rate(nv_inference_request_success[5m]))
        for: 5m
        annotations:
          summary: "{{ $labels.model }} refuses more than one request for each hundred that it answers."
      - alert: RequestsAreQueueing
        expr: |
          sum by (namespace, model) (rate(nv_inference_queue_duration_us[5m]))
            / sum by (namespace, model) (rate(nv_inference_request_success[5m])) > 5000
        for: 10m
        annotations:
          summary: Requests to {{ $labels.model }} wait over 5 ms for an instance.
