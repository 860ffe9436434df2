groups:
  - name: medpredict
    rules:
      # The share of the last six hours' rows that would have to change bins to match training.
      # A shift of half a standard deviation gives 0.2. With 500 rows, chance gives about 0.08.
      - record: medpredict:feature_distance:6h
        expr: |
          sum by (model, version, feature) (abs(
              sum by (model, version, feature, bin) (increase(medpredict_drift_values_total[6h]))
            / ignoring (feature, bin) group_left ()
              (sum by (model, version) (increase(medpredict_drift_rows_total[6h])) >= 500)
            - max by (model, version, feature, bin) (medpredict_training_share)
          )) / 2

      # A model that was trained or recalibrated on few rows is far from any sample by chance.
      - alert: MedpredictInputDrift
        expr: |
          medpredict:feature_distance:6h > 0.15
          unless medpredict:feature_distance:6h <= max by (model, version, feature) (medpredict_chance_distance)
          or max by (model, version, feature) (medpredict_feature_shifted) == 1
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.feature }} of {{ $labels.model }} is distributed unlike in training."

      - alert: MedpredictManyRefusals
        expr: |
          sum by (route) (rate(medpredict_requests_total{status=~"400|413|415|422"}[15m]))
          / sum by (route) (rate(medpredict_requests_total[15m])) > 0.1
          and sum by (route) (increase(medpredict_requests_total[15m])) >= 20
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "Over 10% of the requests to {{ $labels.route }} are refused."

      - alert: MedpredictReloadFailed
        expr: |
          sum by (model) (increase(medpredict_reload_failures_total[1h])) > 0
          or sum by (model) (medpredict_reload_failures_total unless medpredict_reload_failures_total offset 1h) > 0
        labels: { severity: warning }
        annotations:
          summary: "A file for {{ $labels.model }} was refused, and is not in service."

      # A status has no series until it first occurs, so a new series counts as a rise.
      - alert: MedpredictErrors
        expr: |
          sum by (status) (increase(medpredict_requests_total{status=~"5.."}[10m])) > 0
          or sum by (status) (medpredict_requests_total{status=~"5.."} unless medpredict_requests_total offset 10m) > 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "Requests are answered with {{ $labels.status }}."
