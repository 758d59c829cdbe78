"""llm-unified-orchestrator, which saves a workflow to the MongoDB at MONGO_URL after each task."""

import asyncio
import os

from llm_unified_orchestrator.core.task import WorkflowTask, WorkflowTaskTemplate
from llm_unified_orchestrator.core.workflow import Workflow
from llm_unified_orchestrator.data_store.repository import MongoWorkflowRepository
from llm_unified_orchestrator.executors.generic_executor import WorkflowExecutor
from llm_unified_orchestrator.executors.task_finalizer import PersistentStepFinalizer
from llm_unified_orchestrator.inference_api.llm_config import LlmConfig
from protocol import MODEL, Peer
from pydantic import BaseModel


class Summary(BaseModel):
    summary: str


repository = MongoWorkflowRepository(os.environ["MONGO_URL"])
# The prompts are in the templates, so there is no prompt provider.
executor = WorkflowExecutor(LlmConfig(), None, PersistentStepFinalizer(repository))


def task(name: str, prompt: str) -> WorkflowTask:
    template = WorkflowTaskTemplate(
        name=name,
        description="",
        system_prompt_default="",
        user_prompt_default=prompt,
        strategy="openai",
        model=MODEL,
    )
    return WorkflowTask(
        template_name=name,
        template=template,
        result_module_name=__name__,
        result_class_name=Summary.__name__,
    )


class Orchestrator(Peer):
    async def chain(self, agent: str, prompt: str) -> None:
        tasks = [task(f"task-{n}", sentence) for n, sentence in enumerate(prompt.split(". "))]
        workflow = Workflow(name=agent, description="", tasks=tasks)
        repository.update_workflow(workflow)
        executor.execute_workflow(workflow)


asyncio.run(Orchestrator().serve())
