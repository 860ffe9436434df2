# promtool test rules alerts.test.yml
rule_files: [alerts.yml]
evaluation_interval: 1m
tests:
  - name: glucose moves to one bin, while age stays and a quiet model has too few rows
    interval: 1m
    input_series:
      - { series: 'medpredict_drift_rows_total{model="a",version="1"}', values: 0+100x60 }
      - { series: 'medpredict_drift_values_total{model="a",version="1",feature="glucose",bin="99"}', values: 0+80x60 }
      - { series: 'medpredict_drift_values_total{model="a",version="1",feature="glucose",bin="inf"}', values: 0+20x60 }
      - { series: 'medpredict_training_share{model="a",version="1",feature="glucose",bin="99"}', values: 0.5+0x60 }
      - { series: 'medpredict_training_share{model="a",version="1",feature="glucose",bin="inf"}', values: 0.5+0x60 }
      - { series: 'medpredict_drift_values_total{model="a",version="1",feature="age",bin="40"}', values: 0+55x60 }
      - { series: 'medpredict_drift_values_total{model="a",version="1",feature="age",bin="inf"}', values: 0+45x60 }
      - { series: 'medpredict_training_share{model="a",version="1",feature="age",bin="40"}', values: 0.5+0x60 }
      - { series: 'medpredict_training_share{model="a",version="1",feature="age",bin="inf"}', values: 0.5+0x60 }
      - { series: 'medpredict_drift_rows_total{model="quiet",version="1"}', values: 0+1x60 }
      - { series: 'medpredict_drift_values_total{model="quiet",version="1",feature="age",bin="40"}', values: 0+1x60 }
      - { series: 'medpredict_training_share{model="quiet",version="1",feature="age",bin="40"}', values: 0.5+0x60 }
    alert_rule_test:
      - eval_time: 40m
        alertname: MedpredictInputDrift
        exp_alerts:
          - exp_labels: { severity: warning, model: a, version: "1", feature: glucose }
            exp_annotations: { summary: glucose of a is distributed unlike in training. }

  - name: two features move as far, but only one further than chance can take it
    interval: 1m
    input_series:
      - { series: 'medpredict_drift_rows_total{model="a",version="1"}', values: 0+100x60 }
      - { series: 'medpredict_drift_values_total{model="a",version="1",feature="age",bin="40"}', values: 0+70x60 }
      - { series: 'medpredict_drift_values_total{model="a",version="1",feature="age",bin="inf"}', values: 0+30x60 }
      - { series: 'medpredict_training_share{model="a",version="1",feature="age",bin="40"}', values: 0.5+0x60 }
      - { series: 'medpredict_training_share{model="a",version="1",feature="age",bin="inf"}', values: 0.5+0x60 }
      - { series: 'medpredict_chance_distance{model="a",version="1",feature="age"}', values: 0.27+0x60 }
      - { series: 'medpredict_drift_values_total{model="a",version="1",feature="bmi",bin="40"}', values: 0+70x60 }
      - { series: 'medpredict_drift_values_total{model="a",version="1",feature="bmi",bin="inf"}', values: 0+30x60 }
      - { series: 'medpredict_training_share{model="a",version="1",feature="bmi",bin="40"}', values: 0.5+0x60 }
      - { series: 'medpredict_training_share{model="a",version="1",feature="bmi",bin="inf"}', values: 0.5+0x60 }
      - { series: 'medpredict_chance_distance{model="a",version="1",feature="bmi"}', values: 0.17+0x60 }
    alert_rule_test:
      - eval_time: 40m
        alertname: MedpredictInputDrift
        exp_alerts:
          - exp_labels: { severity: warning, model: a, version: "1", feature: bmi }
            exp_annotations: { summary: bmi of a is distributed unlike in training. }

  - name: one route refuses a fifth, and another next to nothing
    interval: 1m
    input_series:
      - { series: 'medpredict_requests_total{route="/a",status="200"}', values: 0+40x60 }
      - { series: 'medpredict_requests_total{route="/a",status="422"}', values: 0+10x60 }
      - { series: 'medpredict_requests_total{route="/b",status="200"}', values: 0+99x60 }
      - { series: 'medpredict_requests_total{route="/b",status="422"}', values: 0+1x60 }
    alert_rule_test:
      - eval_time: 40m
        alertname: MedpredictManyRefusals
        exp_alerts:
          - exp_labels: { severity: warning, route: /a }
            exp_annotations: { summary: Over 10% of the requests to /a are refused. }
      - { eval_time: 40m, alertname: MedpredictErrors, exp_alerts: [] }

  - name: a failed reload, and a first fault
    interval: 1m
    input_series:
      - { series: 'medpredict_reload_failures_total{model="a"}', values: 0+0x69 1+0x90 }
      - { series: 'medpredict_requests_total{route="/a",status="500"}', values: _x70 1+0x90 }
    alert_rule_test:
      - { eval_time: 65m, alertname: MedpredictReloadFailed, exp_alerts: [] }
      - eval_time: 75m
        alertname: MedpredictReloadFailed
        exp_alerts:
          - exp_labels: { severity: warning, model: a }
            exp_annotations: { summary: "A file for a was refused, and is not in service." }
      - eval_time: 75m
        alertname: MedpredictErrors
        exp_alerts:
          - exp_labels: { severity: critical, status: "500" }
            exp_annotations: { summary: Requests are answered with 500. }
      - { eval_time: 100m, alertname: MedpredictErrors, exp_alerts: [] }
