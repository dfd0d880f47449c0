//! The policy library through its public interface, one module for each behaviour.

mod changes;
mod cluster;
mod composition;
mod files;
mod fuzz;
mod images;
mod modes;
mod newer;
mod nodes;
mod overlays;
mod pasted;
mod providers;
mod published;
mod rendering;
mod replacements;
mod slots;
mod strictness;
mod upgrades;
mod upstream;
