//! The app as a user meets it, with a scripted engine on the channel and a real database.

mod ahead;
mod chatting;
mod drafting;
mod models;
mod remotes;
mod rig;
mod saving;
mod screens;
mod speech;
