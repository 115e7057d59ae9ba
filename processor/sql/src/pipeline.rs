//! Makes the operators that run a stored plan.

use logmill_catalog::Program;
use logmill_runtime::Pipeline;
use logmill_types::Result;

use crate::flow::Flow;
use crate::operators::SqlPipeline;
use crate::paced::Paced;
use crate::plan::Plan;
use crate::plan::graph::Graph;

pub(crate) fn of_plan(plan: &Plan) -> Result<Box<dyn Pipeline>> {
    Ok(match plan {
        Plan::OneStage(plan) => Box::new(SqlPipeline::new(plan)?),
        Plan::Graph(graph) => Box::new(Flow::new(Graph::clone(graph))?),
    })
}

pub(crate) fn of_program(program: &Program) -> Result<Box<dyn Pipeline>> {
    let pipeline = of_plan(&Plan::decode(&program.plan)?)?;
    Ok(if program.requirements.modules.is_empty() { pipeline } else { Box::new(Paced::new(pipeline)) })
}
