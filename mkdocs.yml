site_name: ridgestats
theme: readthedocs
nav:
  - Tutorial:
      - Learn ridge: index.md
      - From collinear data to a paper: paper.md
  - Tasks:
      - Choose lam: choosing.md
      - Report uncertainty: uncertainty.md
      - Validate a model: validation.md
      - Impute missing values: imputation.md
      - Find the columns that matter: associations.md
      - Read margins and means: margins.md
      - Say what the model is: equations.md
      - Make tables and figures: reporting.md
      - Shape the penalty: penalties.md
      - Fit groups and relatives: random-effects.md
      - Fit panels, time series and counted rows: dependent-rows.md
      - Fit several responses: responses.md
      - Fit yes/no outcomes, counts and classes: glm.md
      - Fit survival times: survival.md
      - Fit a lasso: lasso.md
      - Fit text and ratings: sparse.md
      - Fit data beyond memory: large-data.md
      - Use scikit-learn: sklearn.md
      - Store a fit: storage.md
  - Reference:
      - Formulas: formulas.md
      - Data and prediction: data.md
      - For R users: r-users.md
      - Which model offers what: models.md
      - Methods: methods.md
      - API: api.md
      - Limits: limits.md
      - Upgrading: upgrading.md
      - References: references.md
  - Evidence:
      - Accuracy: accuracy.md
      - Calibration: coverage.md
      - Held-out error: prediction.md
      - Performance: performance.md
  - Contributors:
      - Contributing: contributing.md
validation:
  links:
    anchors: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: numpy
            docstring_options:
              warn_missing_types: false
              warn_unknown_params: false
            force_inspection: true # Shared parameters are filled in on import.
            filters: ["!^_"]
            heading_level: 3
            inherited_members: true
            show_bases: false
            show_root_heading: true
            show_root_full_path: false
            show_source: false
