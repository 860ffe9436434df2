"""What we predict. Each task is one file here, and one entry in this list."""

from app.tasks import breast_cancer, diabetes

TASKS = {task.name: task for task in (breast_cancer.TASK, diabetes.TASK)}
